#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "axpy.h"

static PyObject *axpy(PyObject *, PyObject *args) {
  float a;
  Py_buffer x, y;
  if (!PyArg_ParseTuple(args, "fy*w*", &a, &x, &y)) return nullptr;
  if (x.len != y.len || x.len % 2) {
    PyErr_SetString(PyExc_ValueError, "x and y must hold the same number of float16 values");
  } else if (cudaError_t status = half_axpy(a, x.buf, y.buf, x.len / 2)) {
    PyErr_SetString(PyExc_RuntimeError, cudaGetErrorName(status));
  }
  PyBuffer_Release(&x);
  PyBuffer_Release(&y);
  if (PyErr_Occurred()) return nullptr;
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"axpy", axpy, METH_VARARGS, "axpy(a, x, y): y = a * x + y, over float16 buffers."},
    {},
};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "halfaxpy", nullptr, -1, methods};

PyMODINIT_FUNC PyInit_halfaxpy() { return PyModule_Create(&module); }
