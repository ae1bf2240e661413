/*
 * gpudoze-demo-service SIZE WEIGHTS
 *
 * An ordinary CUDA program that behaves like a model server and knows nothing of gpudoze. It takes SIZE bytes of device
 * memory, WEIGHTS of them weights and the rest a cache. It answers each line on stdin: "request" adds to the cache, and
 * "check" looks at every byte.
 */
#include "nvidia/cuda.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PIECE_WORDS 4096
#define THREADS 64
#define REQUEST_BYTES 65536

extern const char service_kernels_ptx[];

static void must(CUresult result)
{
    const char *name = "an unknown error";
    if (result == CUDA_SUCCESS)
        return;
    cuGetErrorName(result, &name);
    printf("CUDA failed with %s\n", name);
    exit(EXIT_FAILURE);
}

static void launch(CUmodule module, const char *name, uint64_t bytes, void **arguments)
{
    CUfunction kernel;
    must(cuModuleGetFunction(&kernel, module, name));
    must(cuLaunchKernel(kernel, (unsigned)(bytes / 8 / PIECE_WORDS), 1, 1, THREADS, 1, 1, 0, NULL, arguments, NULL));
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: %s SIZE WEIGHTS\n", argv[0]);
        return 2;
    }
    uint64_t size = strtoull(argv[1], NULL, 10), weights = strtoull(argv[2], NULL, 10);
    uint64_t seed = (uint64_t)getpid() << 40, weight_words = weights / 8, written = 0, wrong = 0;
    uint32_t piece = PIECE_WORDS;
    CUcontext context;
    CUmodule module;
    CUdeviceptr memory, counter;
    must(cuInit(0));
    must(cuDevicePrimaryCtxRetain(&context, 0));
    must(cuCtxSetCurrent(context));
    must(cuModuleLoadData(&module, service_kernels_ptx));
    must(cuMemAlloc_v2(&memory, size));
    must(cuMemAlloc_v2(&counter, sizeof wrong));
    must(cuMemsetD8_v2(counter, 0, sizeof wrong));
    must(cuMemsetD8_v2(memory + weights, 0, size - weights));
    launch(module, "make_weights", weights, (void *[]){&memory, &piece, &seed});

    char line[64] = "";
    do {
        if (strcmp(line, "request\n") == 0 && written * 8 + REQUEST_BYTES <= size - weights) {
            must(cuMemcpyDtoD_v2(memory + weights + written * 8, memory + written * 8, REQUEST_BYTES));
            written += REQUEST_BYTES / 8;
        } else if (strcmp(line, "check\n") == 0) {
            launch(module, "check", size, (void *[]){&memory, &piece, &seed, &weight_words, &written, &counter});
        }
        must(cuMemcpyDtoH_v2(&wrong, counter, sizeof wrong));
        printf(wrong ? "%ju words are wrong\n" : "ok\n", (uintmax_t)wrong);
        fflush(stdout);
    } while (fgets(line, sizeof line, stdin));
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
