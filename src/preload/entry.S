/*
 * The code that a program jumps to in place of the driver's: one stub for each entry (entry.h), and dlsym.
 * Both must leave every argument, and the caller's return address, exactly as they found them.
 */
#ifndef __x86_64__
#error "the preload library's stubs exist for x86-64 only"
#endif

#include "preload/entry.h"

    .set next_entry, 0

.macro stub
    endbr64
    movl $next_entry, %r11d
    jmp dispatch
    .balign ENTRY_STUB_SIZE
    .set next_entry, next_entry + 1
.endm

    .text
    .balign ENTRY_STUB_SIZE
    .globl entry_stubs
    .hidden entry_stubs
entry_stubs:
    .cfi_startproc
#define SYMBOL(name) .globl name; .type name, @function; name: stub; .size name, ENTRY_STUB_SIZE;
#include "preload/symbols.inc"
    .rept ENTRY_SPARES
    stub
    .endr

dispatch:
    movq entry_called@gottpoff(%rip), %r10
    movl %r11d, %fs:(%r10)
    jmp call_dispatch
    .cfi_endproc

/* RTLD_NEXT and RTLD_DEFAULT are relative to the caller, which libc finds by its return address. Hence a jump. */
    .globl dlsym
    .type dlsym, @function
dlsym:
    .cfi_startproc
    endbr64
    pushq %rdi
    pushq %rsi
    pushq %rax
    .cfi_adjust_cfa_offset 24
    call lookup_route
    popq %rsi
    popq %rsi
    popq %rdi
    .cfi_adjust_cfa_offset -24
    jmp *%rax
    .cfi_endproc
    .size dlsym, . - dlsym

    .section .note.GNU-stack, "", @progbits
