/* There is only a vertical pass, since mixing whole rows suits SIMD. A transpose lets the same
   pass serve the other axis. */
#include "resize.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BITS = 14, ONE = 1 << BITS }; /* weights are 16-bit fixed point */

static size_t round_up(size_t n, size_t multiple) {
    return (n + multiple - 1) / multiple * multiple;
}

Plane new_plane(int height, int width) {
    /* An odd number of 32s keeps a column's bytes from crowding into a few sets of the cache. */
    size_t stride = round_up(width, 32) | 32;
    return (Plane){aligned_alloc(32, stride * round_up(height, 32)), height, width, stride};
}

/* Weights */

static const double SUPPORT[] = {[BICUBIC] = 2, [LANCZOS] = 3, [BILINEAR] = 1, [BOX] = 0.5};

static double sinc(double x) { return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x); }

static double weight_at(Filter filter, double x) {
    if (filter == BOX) return x > -0.5 && x <= 0.5;
    x = fabs(x);
    if (x >= SUPPORT[filter]) return 0;
    if (filter == BILINEAR) return 1 - x;
    if (filter == LANCZOS) return sinc(x) * sinc(x / 3);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - 0.5 * x) * x - 4) * x + 2;
}

/* The source rows that make one target row. A zero follows the last weight. */
typedef struct {
    int first, count;
    int16_t *weights;
    double *sums; /* working space */
} Taps;

static void find_taps(Taps *taps, double centre, double widen, Filter filter, int rows) {
    double reach = SUPPORT[filter] * widen, narrow = 1 / widen, total = 0;
    int first = (int)(centre - reach + 0.5), end = (int)(centre + reach + 0.5);
    first = first < 0 ? 0 : first < rows ? first : rows - 1;
    int count = (end < rows ? end : rows) - first;
    for (int k = 0; k < count; k++)
        taps->sums[k] = total += weight_at(filter, (first + k + 0.5 - centre) * narrow);
    if (total < 0.25) { /* the centre lies past the edge, as the last of subsampled chroma may */
        first = centre < rows ? (int)centre : rows - 1;
        count = 1;
        taps->sums[0] = total = 1;
    }
    /* Rounding the running sum makes the weights add up to exactly one, so flat stays flat. */
    double scale = ONE / total;
    for (int k = 0, before = 0; k < count; k++) {
        int so_far = (int)(taps->sums[k] * scale + ONE + 0.5) - ONE;
        taps->weights[k] = so_far - before;
        before = so_far;
    }
    taps->weights[count] = 0;
    taps->first = first;
    taps->count = count;
}

/* The two inner loops, in plain C */

typedef struct {
    void (*mix)(Plane source, const Taps *taps, uint8_t *row);
    void (*flip)(const uint8_t *from, size_t from_stride, uint8_t *to, size_t to_stride);
} Loops;

static void mix(Plane source, const Taps *taps, uint8_t *row) {
    for (int x = 0; x < source.width; x += 32) {
        const uint8_t *from = source.pixels + taps->first * source.stride + x;
        int32_t sums[32] = {0};
        for (int k = 0; k < taps->count; k++, from += source.stride)
            for (int i = 0; i < 32; i++) sums[i] += taps->weights[k] * from[i];
        for (int i = 0; i < 32; i++) {
            int value = (sums[i] + ONE / 2) >> BITS;
            row[x + i] = value < 0 ? 0 : value > 255 ? 255 : value;
        }
    }
}

/* Transposes a block of 16 rows and 32 columns. */
static void flip(const uint8_t *from, size_t from_stride, uint8_t *to, size_t to_stride) {
    for (int x = 0; x < 32; x++)
        for (int y = 0; y < 16; y++) to[x * to_stride + y] = from[y * from_stride + x];
}

/* The same two in AVX2 */

#ifdef __x86_64__
#include <immintrin.h>

__attribute__((target("avx2"))) static void mix_avx2(Plane source, const Taps *taps, uint8_t *row) {
    const __m256i zero = _mm256_setzero_si256();
    const int count = taps->count;
    const int16_t *weights = taps->weights;
    const uint8_t *first = source.pixels + taps->first * source.stride;
    for (int x = 0; x < source.width; x += 32) {
        const uint8_t *from = first + x;
        __m256i a = _mm256_set1_epi32(ONE / 2), b = a, c = a, d = a;
        /* Two rows at a time: their bytes are interleaved, and madd weights and adds each pair. */
        for (int k = 0; k < count; k += 2) {
            int32_t pair;
            memcpy(&pair, weights + k, sizeof pair);
            __m256i both = _mm256_set1_epi32(pair);
            __m256i upper = _mm256_load_si256((const __m256i *)(from + k * source.stride));
            __m256i lower = zero;
            if (k + 1 < count)
                lower = _mm256_load_si256((const __m256i *)(from + (k + 1) * source.stride));
            __m256i low = _mm256_unpacklo_epi8(upper, lower);
            __m256i high = _mm256_unpackhi_epi8(upper, lower);
            a = _mm256_add_epi32(a, _mm256_madd_epi16(_mm256_unpacklo_epi8(low, zero), both));
            b = _mm256_add_epi32(b, _mm256_madd_epi16(_mm256_unpackhi_epi8(low, zero), both));
            c = _mm256_add_epi32(c, _mm256_madd_epi16(_mm256_unpacklo_epi8(high, zero), both));
            d = _mm256_add_epi32(d, _mm256_madd_epi16(_mm256_unpackhi_epi8(high, zero), both));
        }
        a = _mm256_packs_epi32(_mm256_srai_epi32(a, BITS), _mm256_srai_epi32(b, BITS));
        c = _mm256_packs_epi32(_mm256_srai_epi32(c, BITS), _mm256_srai_epi32(d, BITS));
        _mm256_store_si256((__m256i *)(row + x), _mm256_packus_epi16(a, c));
    }
}

/* Interleaving row i with row i + 8, four times over, transposes each 16-byte half. */
__attribute__((target("avx2"))) static void flip_avx2(const uint8_t *from, size_t from_stride,
                                                      uint8_t *to, size_t to_stride) {
    __m256i rows[16], next[16];
    for (int i = 0; i < 16; i++)
        rows[i] = _mm256_load_si256((const __m256i *)(from + i * from_stride));
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < 8; i++) {
            next[2 * i] = _mm256_unpacklo_epi8(rows[i], rows[i + 8]);
            next[2 * i + 1] = _mm256_unpackhi_epi8(rows[i], rows[i + 8]);
        }
        for (int i = 0; i < 16; i++) rows[i] = next[i];
    }
    for (int i = 0; i < 16; i++)
        _mm256_storeu2_m128i((__m128i *)(to + (i + 16) * to_stride),
                             (__m128i *)(to + i * to_stride), rows[i]);
}
#endif

static Loops choose_loops(bool portable) {
#ifdef __x86_64__
    if (!portable && __builtin_cpu_supports("avx2")) return (Loops){mix_avx2, flip_avx2};
#endif
    return (Loops){mix, flip};
}

/* Whole planes */

static bool scale_rows(Plane source, Plane target, Axis axis, Filter filter, Loops loops) {
    double widen = axis.step > 1 ? axis.step : 1;
    size_t most = (size_t)(2 * SUPPORT[filter] * widen) + 3;
    Taps taps = {0, 0, malloc(most * sizeof(int16_t)), malloc(most * sizeof(double))};
    bool enough = taps.weights && taps.sums;
    for (int y = 0; enough && y < target.height; y++) {
        find_taps(&taps, axis.start + (y + 0.5) * axis.step, widen, filter, source.height);
        loops.mix(source, &taps, target.pixels + y * target.stride);
    }
    free(taps.weights);
    free(taps.sums);
    return enough;
}

static void transpose(Plane source, Plane target, Loops loops) {
    for (int x = 0; x < source.width; x += 32)
        for (int y = 0; y < source.height; y += 16)
            loops.flip(source.pixels + y * source.stride + x, source.stride,
                       target.pixels + x * target.stride + y, target.stride);
}

static bool scale_columns(Plane source, Plane target, Axis axis, Filter filter, Loops loops) {
    Plane before = new_plane(source.width, source.height);
    Plane after = new_plane(target.width, source.height);
    bool done = before.pixels && after.pixels;
    if (done) transpose(source, before, loops);
    done = done && scale_rows(before, after, axis, filter, loops);
    if (done) transpose(after, target, loops);
    free(before.pixels);
    free(after.pixels);
    return done;
}

static void repeat_edges(Plane plane) {
    size_t width = round_up(plane.width, 16), height = round_up(plane.height, 16);
    for (size_t y = 0; y < height; y++) {
        uint8_t *row = plane.pixels + y * plane.stride;
        if (y < (size_t)plane.height)
            memset(row + plane.width, row[plane.width - 1], width - plane.width);
        else
            memcpy(row, row - plane.stride, width);
    }
}

bool resize(Plane source, Plane target, Axis down, Axis across, Filter filter, bool portable) {
    Loops loops = choose_loops(portable);
    /* The columns are scaled while the plane has the fewer rows, so less is transposed. */
    bool rows_first = target.height <= source.height;
    Plane half = rows_first ? new_plane(target.height, source.width)
                            : new_plane(source.height, target.width);
    bool done = half.pixels != NULL;
    if (rows_first)
        done = done && scale_rows(source, half, down, filter, loops) &&
               scale_columns(half, target, across, filter, loops);
    else
        done = done && scale_columns(source, half, across, filter, loops) &&
               scale_rows(half, target, down, filter, loops);
    if (done) repeat_edges(target);
    free(half.pixels);
    return done;
}
