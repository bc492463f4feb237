/* The Python face of the kernel. tfrecipes_turbo/_kernel.pyi describes its functions. */
#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>
#include <string.h>

#include "crop.h"
#include "transcode.h"

enum { LARGEST = 65535 }; /* side of a JPEG */

static bool is_side(int n) { return 1 <= n && n <= LARGEST; }

static bool is_span(double start, double end) {
    return 0 <= start && start < end && end <= LARGEST;
}

static PyObject *out_of_range(void) {
    PyErr_SetString(PyExc_ValueError, "an argument is out of range");
    return NULL;
}

static PyObject *py_transcode(PyObject *module, PyObject *arguments) {
    const char *data, *tables;
    Py_ssize_t size, steps;
    int filter, subsample, optimize;
    Request r;
    if (!PyArg_ParseTuple(arguments, "y#i(dddd)(ii)iippy#", &data, &size, &r.reduce, &r.top,
                          &r.left, &r.bottom, &r.right, &r.height, &r.width, &filter, &r.quality,
                          &subsample, &optimize, &tables, &steps))
        return NULL;
    if (!is_span(r.top, r.bottom) || !is_span(r.left, r.right) || !is_side(r.height) ||
        !is_side(r.width) || filter < 0 || filter > BOX || r.reduce < 1 ||
        (steps != 0 && steps != 128) || memchr(tables, 0, steps))
        return out_of_range();
    r.filter = filter;
    r.subsample = subsample;
    r.optimize = optimize;
    r.tables = steps ? (const uint8_t *)tables : NULL;

    bool out_of_memory;
    PyThreadState *thread = PyEval_SaveThread();
    Bytes jpeg = transcode((const uint8_t *)data, size, &r, &out_of_memory);
    PyEval_RestoreThread(thread);
    if (out_of_memory) return PyErr_NoMemory(); /* declining would make the bytes depend on luck */
    PyObject *result = Py_BuildValue("y#", jpeg.data, (Py_ssize_t)jpeg.size); /* None for NULL */
    free(jpeg.data);
    return result;
}

static PyObject *py_resize(PyObject *module, PyObject *arguments) {
    const char *data;
    Py_ssize_t size;
    int rows, columns, height, width, filter, portable;
    if (!PyArg_ParseTuple(arguments, "y#(ii)(ii)ip", &data, &size, &rows, &columns, &height, &width,
                          &filter, &portable))
        return NULL;
    if (!is_side(rows) || !is_side(columns) || !is_side(height) || !is_side(width) || filter < 0 ||
        filter > BOX || size != (Py_ssize_t)rows * columns)
        return out_of_range();

    Plane source = new_plane(rows, columns), target = new_plane(height, width);
    Axis down = {0, (double)rows / height}, across = {0, (double)columns / width};
    bool done = source.pixels && target.pixels;
    for (size_t y = 0; done && y < (size_t)rows; y++)
        memcpy(source.pixels + y * source.stride, data + y * columns, columns);
    done = done && resize(source, target, down, across, filter, portable);
    for (size_t y = 0; done && y < (size_t)height; y++)
        memmove(target.pixels + y * width, target.pixels + y * target.stride, width);
    PyObject *result =
        done ? Py_BuildValue("y#", target.pixels, (Py_ssize_t)height * width) : PyErr_NoMemory();
    free(source.pixels);
    free(target.pixels);
    return result;
}

static PyObject *py_decode_crop(PyObject *module, PyObject *arguments) {
    const char *data;
    Py_ssize_t size;
    Crop c;
    if (!PyArg_ParseTuple(arguments, "y#(ii)(ii)i", &data, &size, &c.top, &c.left, &c.height,
                          &c.width, &c.channels))
        return NULL;
    if (!is_span(c.top, (double)c.top + c.height) || !is_span(c.left, (double)c.left + c.width) ||
        (c.channels != 1 && c.channels != 3))
        return out_of_range();

    PyObject *result = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)c.height * c.width * c.channels);
    if (!result) return NULL;
    uint8_t *pixels = (uint8_t *)PyByteArray_AsString(result);
    PyThreadState *thread = PyEval_SaveThread();
    bool done = decode_crop((const uint8_t *)data, size, c, pixels);
    PyEval_RestoreThread(thread);
    if (done) return result;
    Py_DECREF(result);
    return Py_BuildValue(""); /* None */
}

static PyMethodDef functions[] = {
    {"transcode", py_transcode, METH_VARARGS, NULL},
    {"decode_crop", py_decode_crop, METH_VARARGS, NULL},
    {"resize", py_resize, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_kernel", .m_methods = functions};

PyMODINIT_FUNC PyInit__kernel(void) { return PyModule_Create(&module); }
