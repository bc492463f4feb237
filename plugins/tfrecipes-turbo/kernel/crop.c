#include "crop.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

/* Chroma is interpolated from its neighbours, so the edge of what is decoded differs. */
enum { MARGIN = 4 };

typedef struct {
    struct jpeg_error_mgr errors; /* first, so that a pointer to it points to the whole */
    jmp_buf escape;
    struct jpeg_decompress_struct in;
} Decoding;

static void stop(j_common_ptr codec) { longjmp(((Decoding *)codec->err)->escape, 1); }

static void stop_at_warning(j_common_ptr codec, int level) {
    if (level < 0) stop(codec);
}

static bool read_rows(j_decompress_ptr in, Crop crop, uint8_t *pixels) {
    jpeg_read_header(in, TRUE);
    JDIMENSION bottom = crop.top + crop.height, right = crop.left + crop.width;
    if (bottom > in->image_height || right > in->image_width) return false;
    in->out_color_space = crop.channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_start_decompress(in);

    JDIMENSION first = crop.left > MARGIN ? crop.left - MARGIN : 0;
    JDIMENSION columns = (right + MARGIN < in->image_width ? right + MARGIN : in->image_width) - first;
    if (crop.width > 2 * MARGIN) /* libjpeg interpolates a very narrow strip in another way */
        jpeg_crop_scanline(in, &first, &columns); /* which widens it to whole blocks */
    else
        first = 0;
    JSAMPARRAY row = in->mem->alloc_sarray((j_common_ptr)in, JPOOL_IMAGE,
                                           in->output_width * crop.channels, 1);
    size_t length = (size_t)crop.width * crop.channels;
    if (crop.top) jpeg_skip_scanlines(in, crop.top);
    for (int y = 0; y < crop.height; y++) {
        if (jpeg_read_scanlines(in, row, 1) != 1) return false;
        memcpy(pixels + y * length, row[0] + (crop.left - first) * crop.channels, length);
    }
    return true;
}

static bool try_rows(Decoding *work, const uint8_t *data, size_t size, Crop crop, uint8_t *pixels) {
    if (setjmp(work->escape)) return false;
    jpeg_create_decompress(&work->in);
    jpeg_mem_src(&work->in, data, size);
    return read_rows(&work->in, crop, pixels);
}

bool decode_crop(const uint8_t *data, size_t size, Crop crop, uint8_t *pixels) {
    Decoding work = {0};
    work.in.err = jpeg_std_error(&work.errors);
    work.errors.error_exit = stop;
    work.errors.emit_message = stop_at_warning;
    bool done = try_rows(&work, data, size, crop, pixels);
    jpeg_destroy_decompress(&work.in);
    return done;
}
