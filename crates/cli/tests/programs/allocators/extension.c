// An extension of Python's. `forget` lacks a Py_DECREF, and `behave` does not.
#include <Python.h>

static PyObject *forget(PyObject *module, PyObject *unused) {
    return PyBytes_FromStringAndSize(NULL, 100) ? Py_BuildValue("") : NULL;
}

static PyObject *behave(PyObject *module, PyObject *unused) {
    Py_XDECREF(PyBytes_FromStringAndSize(NULL, 100));
    return Py_BuildValue("");
}

static PyMethodDef methods[] = {{"forget", forget, METH_NOARGS}, {"behave", behave, METH_NOARGS}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "extension", NULL, 0, methods};

PyMODINIT_FUNC PyInit_extension(void) { return PyModuleDef_Init(&module); }
