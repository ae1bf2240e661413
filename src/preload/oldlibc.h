/*
 * Binds to the oldest version of each libc function that has since been given a newer one, so that the library loads in
 * old container images. The build includes this in every file.
 */
#pragma once

#ifndef __ASSEMBLER__
__asm__(".symver dlclose, dlclose@GLIBC_2.2.5\n"
        ".symver dlerror, dlerror@GLIBC_2.2.5\n"
        ".symver dlopen, dlopen@GLIBC_2.2.5\n"
        ".symver dlvsym, dlvsym@GLIBC_2.2.5\n"
        ".symver pthread_condattr_setclock, pthread_condattr_setclock@GLIBC_2.3.3\n"
        ".symver pthread_create, pthread_create@GLIBC_2.2.5\n"
        ".symver pthread_detach, pthread_detach@GLIBC_2.2.5\n"
        ".symver pthread_key_create, pthread_key_create@GLIBC_2.2.5\n"
        ".symver pthread_once, pthread_once@GLIBC_2.2.5\n"
        ".symver pthread_setspecific, pthread_setspecific@GLIBC_2.2.5\n"
        ".symver pthread_sigmask, pthread_sigmask@GLIBC_2.2.5\n");
#endif
