/* Antialiased resampling of one plane of bytes, with the filters and pixel centres of Pillow. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum { BICUBIC, LANCZOS, BILINEAR, BOX } Filter;

/* Its memory reaches past the pixels to a multiple of 32 each way, so no loop needs a tail. */
typedef struct {
    uint8_t *pixels;
    int height, width;
    size_t stride;
} Plane;

/* Along one axis, the target's pixel i covers the source from start + i * step, for one step. */
typedef struct {
    double start, step;
} Axis;

/* `pixels` is NULL when memory runs out. The caller frees it. */
Plane new_plane(int height, int width);

/* Fills `target`, and repeats its edges up to a multiple of 16, as JPEG's blocks need.
   `portable` forgoes AVX2, and gives the same bytes. False when memory runs out. */
bool resize(Plane source, Plane target, Axis down, Axis across, Filter filter, bool portable);
