#include "transcode.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

#ifndef LIBJPEG_TURBO_VERSION
#error "This needs libjpeg-turbo: apt-get install libjpeg-dev, or brew install jpeg-turbo"
#endif

#if JPEG_LIB_VERSION >= 70
#define DCT_scaled_size DCT_v_scaled_size
#define min_DCT_scaled_size min_DCT_v_scaled_size
#endif

enum { MOST_ROWS = MAX_SAMP_FACTOR * DCTSIZE }; /* of one plane in one row of blocks */

/* All that must be freed, wherever libjpeg gives up. */
typedef struct {
    struct jpeg_error_mgr errors; /* first, so that a pointer to it points to the whole */
    jmp_buf escape;
    struct jpeg_decompress_struct in;
    struct jpeg_compress_struct out;
    struct jpeg_destination_mgr destination;
    Plane sources[3], targets[3];
    Bytes result;
} Work;

static void give_up(j_common_ptr codec) { longjmp(((Work *)codec->err)->escape, 1); }

/* After a warning libjpeg would make up the missing pixels. The ordinary path judges such files. */
static void on_message(j_common_ptr codec, int level) {
    if (level < 0) give_up(codec);
}

static void need_memory(Work *work, bool got_it) {
    if (!got_it) ERREXIT1(&work->in, JERR_OUT_OF_MEMORY, 0);
}

static void point_at(JSAMPROW *rows, Plane plane, size_t first, int count) {
    for (int y = 0; y < count; y++) rows[y] = plane.pixels + (first + y) * plane.stride;
    /* libjpeg goes block by block, across more rows at once than the processor reads ahead. */
    for (size_t at = 0; at < count * plane.stride; at += 64) __builtin_prefetch(rows[0] + at);
}

static void decode(Work *work) {
    j_decompress_ptr in = &work->in;
    in->raw_data_out = TRUE;
    jpeg_start_decompress(in);
    for (int c = 0; c < in->num_components; c++) {
        jpeg_component_info *part = &in->comp_info[c];
        int height = in->total_iMCU_rows * part->v_samp_factor * part->DCT_scaled_size;
        work->sources[c] = new_plane(height, part->width_in_blocks * part->DCT_scaled_size);
        need_memory(work, work->sources[c].pixels);
        work->sources[c].height = part->downsampled_height;
        work->sources[c].width = part->downsampled_width;
    }
    JSAMPROW rows[3][MOST_ROWS];
    JSAMPARRAY planes[] = {rows[0], rows[1], rows[2]};
    for (size_t band = 0; band < in->total_iMCU_rows; band++) {
        for (int c = 0; c < in->num_components; c++) {
            int count = in->comp_info[c].v_samp_factor * in->comp_info[c].DCT_scaled_size;
            point_at(rows[c], work->sources[c], band * count, count);
        }
        jpeg_read_raw_data(in, planes, in->max_v_samp_factor * in->min_DCT_scaled_size);
    }
}

/* Each plane goes straight to its final size. JPEG centres a chroma sample on the pixels that it
   covers, so a plane's coordinates are simply the image's, scaled. */
static void resize_planes(Work *work, const Request *r) {
    j_decompress_ptr in = &work->in;
    for (int c = 0; c < in->num_components; c++) {
        jpeg_component_info *part = &in->comp_info[c];
        double scale = (double)part->DCT_scaled_size / DCTSIZE;
        double y = scale * part->v_samp_factor / in->max_v_samp_factor;
        double x = scale * part->h_samp_factor / in->max_h_samp_factor;
        int covers = c > 0 && r->subsample ? 2 : 1;
        Axis down = {y * r->top, y * covers * (r->bottom - r->top) / r->height};
        Axis across = {x * r->left, x * covers * (r->right - r->left) / r->width};
        int height = (r->height + covers - 1) / covers, width = (r->width + covers - 1) / covers;
        Plane target = work->targets[c] = new_plane(height, width);
        need_memory(work, target.pixels);
        need_memory(work, resize(work->sources[c], target, down, across, r->filter, false));
    }
}

/* libjpeg's own memory destination loses track of its buffer when it gives up. */
static boolean grow_result(j_compress_ptr out) {
    Work *work = (Work *)out->err;
    size_t used = work->result.size, size = used ? 2 * used : (size_t)1 << 16;
    uint8_t *data = realloc(work->result.data, size);
    need_memory(work, data);
    work->result = (Bytes){data, size};
    out->dest->next_output_byte = data + used;
    out->dest->free_in_buffer = size - used;
    return TRUE;
}

static void start_result(j_compress_ptr out) { grow_result(out); }

static void end_result(j_compress_ptr out) {
    ((Work *)out->err)->result.size -= out->dest->free_in_buffer;
}

static void encode(Work *work, const Request *r) {
    j_compress_ptr out = &work->out;
    jpeg_create_compress(out);
    work->destination =
        (struct jpeg_destination_mgr){NULL, 0, start_result, grow_result, end_result};
    out->dest = &work->destination;
    out->image_height = r->height;
    out->image_width = r->width;
    out->input_components = work->in.num_components;
    out->in_color_space = work->in.jpeg_color_space;
    jpeg_set_defaults(out);
    jpeg_set_quality(out, r->quality, TRUE);
    for (int t = 0; r->tables && t < 2; t++)
        for (int i = 0; i < DCTSIZE2; i++)
            out->quant_tbl_ptrs[t]->quantval[i] = r->tables[t * DCTSIZE2 + i];
    int luma = r->subsample && out->num_components == 3 ? 2 : 1;
    out->comp_info[0].h_samp_factor = out->comp_info[0].v_samp_factor = luma;
    out->optimize_coding = r->optimize;
    out->raw_data_in = TRUE;
    jpeg_start_compress(out, TRUE);
    JSAMPROW rows[3][MOST_ROWS];
    JSAMPARRAY planes[] = {rows[0], rows[1], rows[2]};
    for (size_t band = 0; band < out->total_iMCU_rows; band++) {
        for (int c = 0; c < out->num_components; c++) {
            int count = out->comp_info[c].v_samp_factor * DCTSIZE;
            point_at(rows[c], work->targets[c], band * count, count);
        }
        jpeg_write_raw_data(out, planes, luma * DCTSIZE);
    }
    jpeg_finish_compress(out);
}

static bool attempt(Work *work, const uint8_t *data, size_t size, const Request *request) {
    if (setjmp(work->escape)) return false;
    j_decompress_ptr in = &work->in;
    jpeg_create_decompress(in);
    jpeg_mem_src(in, data, size);
    jpeg_read_header(in, TRUE);
    if (in->jpeg_color_space != JCS_YCbCr && in->jpeg_color_space != JCS_GRAYSCALE) return false;
    in->scale_num = 1;
    in->scale_denom = request->reduce;
    decode(work);
    resize_planes(work, request);
    encode(work, request);
    return jpeg_finish_decompress(in); /* last, since it frees what describes the planes */
}

Bytes transcode(const uint8_t *data, size_t size, const Request *request, bool *out_of_memory) {
    Work work = {0};
    work.in.err = work.out.err = jpeg_std_error(&work.errors);
    work.errors.error_exit = give_up;
    work.errors.emit_message = on_message;
    bool done = attempt(&work, data, size, request);
    *out_of_memory = !done && work.errors.msg_code == JERR_OUT_OF_MEMORY;
    jpeg_destroy_decompress(&work.in);
    jpeg_destroy_compress(&work.out);
    for (int c = 0; c < 3; c++) {
        free(work.sources[c].pixels);
        free(work.targets[c].pixels);
    }
    if (done) return work.result;
    free(work.result.data);
    return (Bytes){NULL, 0};
}
