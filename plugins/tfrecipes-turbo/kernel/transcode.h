/* JPEG to JPEG through the file's own Y, Cb and Cr planes, which never become RGB. */
#pragma once
#include "resize.h"

typedef struct {
    int reduce;                      /* decode at 1, 1/2, 1/4 or 1/8 of the size */
    double top, left, bottom, right; /* the part to show, in pixels of the full size */
    int height, width;
    Filter filter;
    int quality;
    bool subsample, optimize;
    const uint8_t *tables; /* 64 luma and 64 chroma steps in place of `quality`, or NULL */
} Request;

typedef struct {
    uint8_t *data;
    size_t size;
} Bytes;

/* The caller frees `data`. It is NULL for a JPEG that is not grey or YCbCr, or that libjpeg has
   any complaint about, and also when memory runs out, which sets `out_of_memory`. */
Bytes transcode(const uint8_t *data, size_t size, const Request *request, bool *out_of_memory);
