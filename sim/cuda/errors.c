#include "errors.h"
#include "common/util.h"

#define ERROR(code, text) {code, #code, text}

static const struct error {
    CUresult code;
    const char *name, *text;
} errors[] = {
    ERROR(CUDA_SUCCESS, "no error"),
    ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR(CUDA_ERROR_NOT_INITIALIZED, "CUDA is not initialised in that process"),
    ERROR(CUDA_ERROR_DEINITIALIZED, "CUDA is shutting down"),
    ERROR(CUDA_ERROR_STUB_LIBRARY, "the driver library is a stub"),
    ERROR(CUDA_ERROR_DEVICE_UNAVAILABLE, "the device is in exclusive use"),
    ERROR(CUDA_ERROR_NO_DEVICE, "there is no device"),
    ERROR(CUDA_ERROR_INVALID_DEVICE, "no such device"),
    ERROR(CUDA_ERROR_INVALID_IMAGE, "not a module"),
    ERROR(CUDA_ERROR_INVALID_CONTEXT, "no valid context"),
    ERROR(CUDA_ERROR_MAP_FAILED, "mapping failed"),
    ERROR(CUDA_ERROR_ALREADY_MAPPED, "already mapped"),
    ERROR(CUDA_ERROR_NO_BINARY_FOR_GPU, "the module has no code for this device"),
    ERROR(CUDA_ERROR_NOT_MAPPED, "not mapped"),
    ERROR(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "these devices cannot be peers"),
    ERROR(CUDA_ERROR_INVALID_PTX, "the PTX cannot be used"),
    ERROR(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX is too new"),
    ERROR(CUDA_ERROR_OPERATING_SYSTEM, "the operating system refused"),
    ERROR(CUDA_ERROR_INVALID_HANDLE, "no such handle"),
    ERROR(CUDA_ERROR_ILLEGAL_STATE, "not possible in the current state"),
    ERROR(CUDA_ERROR_NOT_FOUND, "not found"),
    ERROR(CUDA_ERROR_NOT_READY, "not finished yet"),
    ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, "the device touched memory that it may not"),
    ERROR(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access is already on"),
    ERROR(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED, "peer access is not on"),
    ERROR(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context has been destroyed"),
    ERROR(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "some of the memory is registered already"),
    ERROR(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "the memory is not registered"),
    ERROR(CUDA_ERROR_LAUNCH_FAILED, "a kernel failed"),
    ERROR(CUDA_ERROR_NOT_PERMITTED, "not permitted"),
    ERROR(CUDA_ERROR_NOT_SUPPORTED, "not supported"),
    ERROR(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "the library and the driver are of different versions"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed during a capture"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error broke the capture"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_MERGE, "two captures would merge"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began in another stream"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a stream has not rejoined the capture"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "a capture cannot wait for work outside it"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream cannot wait for a capture"),
    ERROR(CUDA_ERROR_CAPTURED_EVENT, "the event belongs to a capture"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began in another thread"),
    ERROR(CUDA_ERROR_TIMEOUT, "timed out"),
    ERROR(CUDA_ERROR_UNKNOWN, "unknown error"),
};

static CUresult describe(CUresult code, bool by_name, const char **out)
{
    if (!out)
        return CUDA_ERROR_INVALID_VALUE;
    *out = NULL;
    for (const struct error *error = errors; error < errors + COUNT(errors); error++)
        if (error->code == code)
            *out = by_name ? error->name : error->text;
    return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult error_name(CUresult error, const char **name)
{
    return describe(error, true, name);
}

CUresult error_text(CUresult error, const char **text)
{
    return describe(error, false, text);
}
