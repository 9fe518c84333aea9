/* What Triton's driver and launchers use of Python's C API, for a Python that is installed without its headers.
 *
 * The layouts and symbols are those of CPython 3.9 to 3.15 with a GIL. PY_VERSION_HEX comes from the command line.
 * A Triton that uses more than this does not build, and its cell is `not-run`.
 */
#pragma once
#include <assert.h>
#include <limits.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef long Py_ssize_t;
typedef struct PyTypeObject PyTypeObject;
typedef struct { Py_ssize_t ob_refcnt; PyTypeObject *ob_type; } PyObject;
typedef struct { PyObject ob_base; Py_ssize_t ob_size; } PyVarObject;
typedef struct { PyVarObject ob_base; PyObject **ob_item; } PyListObject;
typedef struct { void *buf; PyObject *obj; Py_ssize_t len; void *others[8]; } Py_buffer;
typedef int PyGILState_STATE;
#define PyObject_HEAD PyObject ob_base;
#define PyVarObject_HEAD_INIT(type, size) {{1, type}, size},

typedef PyObject *(*PyCFunction)(PyObject *, PyObject *);
typedef void (*destructor)(PyObject *);
typedef int (*initproc)(PyObject *, PyObject *, PyObject *);
struct PyTypeObject {
  PyVarObject ob_base;
  const char *tp_name;
  Py_ssize_t tp_basicsize, tp_itemsize;
  destructor tp_dealloc;
  void *from_vectorcall_offset_to_as_buffer[14];
  unsigned long tp_flags;
  const char *tp_doc;
  void *from_traverse_to_dictoffset[14];
  initproc tp_init;
  PyObject *(*tp_alloc)(PyTypeObject *, Py_ssize_t);
  PyObject *(*tp_new)(PyTypeObject *, PyObject *, PyObject *);
  void (*tp_free)(void *);
  void *room_for_the_rest[32];
};
#define Py_TPFLAGS_DEFAULT 0

typedef struct { const char *ml_name; PyCFunction ml_meth; int ml_flags; const char *ml_doc; } PyMethodDef;
typedef struct PyModuleDef {
  struct { PyObject ob_base; void *others[3]; } m_base;
  const char *m_name, *m_doc;
  Py_ssize_t m_size;
  PyMethodDef *m_methods;
  void *others[4];
} PyModuleDef;
#define METH_VARARGS 1
#define PyModuleDef_HEAD_INIT {{1, NULL}}
#define PyMODINIT_FUNC PyObject *
#define PyModule_Create(definition) PyModule_Create2(definition, 1013)
PyObject *PyModule_Create2(PyModuleDef *, int);
int PyModule_AddFunctions(PyObject *, PyMethodDef *), PyModule_AddIntConstant(PyObject *, const char *, long);
int PyModule_AddObject(PyObject *, const char *, PyObject *);
PyObject *PyImport_ImportModule(const char *);

extern PyObject _Py_NoneStruct;
void Py_IncRef(PyObject *), Py_DecRef(PyObject *);
#define Py_None (&_Py_NoneStruct)
#define Py_RETURN_NONE return Py_IncRef(Py_None), Py_None
#define Py_TYPE(object) (((PyObject *)(object))->ob_type)
#define Py_INCREF(object) Py_IncRef((PyObject *)(object))
#define Py_DECREF(object) Py_DecRef((PyObject *)(object))
#define Py_XINCREF Py_INCREF
#define Py_XDECREF Py_DECREF

extern PyObject *PyExc_MemoryError, *PyExc_RuntimeError, *PyExc_SystemError, *PyExc_TypeError, *PyExc_ValueError;
PyObject *PyErr_Format(PyObject *, const char *, ...), *PyErr_NoMemory(void), *PyErr_Occurred(void);
void PyErr_SetString(PyObject *, const char *);

void *PyEval_SaveThread(void), PyEval_RestoreThread(void *), PyGILState_Release(PyGILState_STATE);
PyGILState_STATE PyGILState_Ensure(void);
#define Py_BEGIN_ALLOW_THREADS { void *_save = PyEval_SaveThread();
#define Py_END_ALLOW_THREADS PyEval_RestoreThread(_save); }

#if PY_VERSION_HEX < 0x030D0000
#define PyArg_ParseTuple _PyArg_ParseTuple_SizeT
#define PyArg_ParseTupleAndKeywords _PyArg_ParseTupleAndKeywords_SizeT
#define Py_BuildValue _Py_BuildValue_SizeT
#endif
int PyArg_ParseTuple(PyObject *, const char *, ...);
int PyArg_ParseTupleAndKeywords(PyObject *, PyObject *, const char *, char **, ...);
PyObject *Py_BuildValue(const char *, ...);

int PyType_Ready(PyTypeObject *);
PyObject *PyType_GenericNew(PyTypeObject *, PyObject *, PyObject *), *PyObject_Init(PyObject *, PyTypeObject *);
PyObject *PyObject_GetAttrString(PyObject *, const char *), *PyObject_Call(PyObject *, PyObject *, PyObject *);
PyObject *PyObject_CallObject(PyObject *, PyObject *), *PyObject_CallFunctionObjArgs(PyObject *, ...);
PyObject *PyObject_CallMethodObjArgs(PyObject *, PyObject *, ...);
#define PyObject_INIT(object, type) PyObject_Init((PyObject *)(object), type)
#define PyObject_CallOneArg(function, argument) PyObject_CallFunctionObjArgs(function, argument, NULL)
#define PyObject_CallMethodNoArgs(object, name) PyObject_CallMethodObjArgs(object, name, NULL)

#define PyLong_Check(object) ((Py_TYPE(object)->tp_flags >> 24) & 1)
long PyLong_AsLong(PyObject *);
long long PyLong_AsLongLong(PyObject *);
unsigned long PyLong_AsUnsignedLong(PyObject *);
unsigned long long PyLong_AsUnsignedLongLong(PyObject *);
PyObject *PyLong_FromLong(long), *PyLong_FromUnsignedLongLong(unsigned long long), *PyBool_FromLong(long);
double PyFloat_AsDouble(PyObject *);
int PyFloat_Pack2(double, void *, int), _PyFloat_Pack2(double, void *, int);

PyObject *PyBytes_FromStringAndSize(const char *, Py_ssize_t), *PyUnicode_InternFromString(const char *);
char *PyBytes_AsString(PyObject *);
const char *PyUnicode_AsUTF8AndSize(PyObject *, Py_ssize_t *);
void PyBuffer_Release(Py_buffer *);
#define PyBytes_AS_STRING PyBytes_AsString

/* A tuple's layout differs by release, and a list's does not. */
PyObject *PyTuple_New(Py_ssize_t), *PySequence_List(PyObject *);
#define PySequence_Fast(object, message) PySequence_List(object)
#define PySequence_Fast_GET_SIZE(list) (((PyVarObject *)(list))->ob_size)
#define PySequence_Fast_ITEMS(list) (((PyListObject *)(list))->ob_item)
#define PySequence_Fast_GET_ITEM(list, index) PySequence_Fast_ITEMS(list)[index]
