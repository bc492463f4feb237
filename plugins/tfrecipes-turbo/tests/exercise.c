/* Drives the kernel without Python, for the sanitizers: exercise FILE.jpg... */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "crop.h"
#include "transcode.h"

static int below(int n) { return rand() % n; }

static Request any_request(void) {
    static const uint8_t tables[128] = {[0 ... 127] = 9};
    Request r = {.reduce = 1 << below(4), .top = below(40) / 3.0, .left = below(40) / 3.0};
    r.bottom = r.top + 1 + below(120); /* often past the image */
    r.right = r.left + 1 + below(120);
    r.height = 1 + below(1 << below(9));
    r.width = 1 + below(1 << below(9));
    r.filter = below(4);
    r.quality = 1 + below(100);
    r.subsample = below(2);
    r.optimize = below(2);
    r.tables = below(2) ? tables : NULL;
    return r;
}

static void resize_any(bool portable) {
    Plane source = new_plane(1 + below(1 << below(9)), 1 + below(1 << below(9)));
    Plane target = new_plane(1 + below(1 << below(9)), 1 + below(1 << below(9)));
    Axis down = {0, (double)source.height / target.height};
    Axis across = {0, (double)source.width / target.width};
    if (!resize(source, target, down, across, below(4), portable)) abort();
    free(source.pixels);
    free(target.pixels);
}

int main(int count, char **paths) {
    static uint8_t file[1 << 20];
    int done = 0, declined = 0;
    for (int round = 0; round < 600; round++) resize_any(round % 2);
    for (int n = 1; n < count; n++) {
        FILE *stream = fopen(paths[n], "rb");
        size_t whole = fread(file, 1, sizeof file, stream);
        fclose(stream);
        for (int round = 0; round < 40; round++) {
            size_t size = round % 8 == 7 ? 1 + below(whole) : whole;
            uint8_t *data = memcpy(malloc(size), file, size);
            if (round % 2) data[below(size)] ^= 1 << below(5);
            Request request = any_request();
            bool out_of_memory;
            Bytes result = transcode(data, size, &request, &out_of_memory);
            result.data ? done++ : declined++;
            free(result.data);
            Crop crop = {below(40), below(40), 1 + below(60), 1 + below(60), 1 + 2 * below(2)};
            uint8_t *pixels = malloc(crop.height * crop.width * crop.channels);
            decode_crop(data, size, crop, pixels);
            free(pixels);
            free(data);
        }
    }
    printf("%d %d\n", done, declined);
}
