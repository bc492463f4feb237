/* Decodes only the part of a JPEG that a crop shows. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    int top, left, height, width;
    int channels; /* 1 for grey, or 3 for RGB */
} Crop;

/* Fills `pixels`, which holds height * width * channels bytes, with what a whole decode gives there.
   False if the crop is not inside the image, or libjpeg has any complaint on its way to it. */
bool decode_crop(const uint8_t *data, size_t size, Crop crop, uint8_t *pixels);
