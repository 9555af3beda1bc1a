/* MAKE_FUNCTION stores annotations as a flat tuple of names and values, since
   most are never read.  Replace such a tuple with the dict that callers
   expect.  Return 0, or -1 with an exception set. */
static int
expand_annotations(PyFunctionObject *op)
{
    if (op->func_annotations == NULL
        || !PyTuple_CheckExact(op->func_annotations))
    {
        return 0;
    }
    /* Allocating the dict can start a garbage collection, and a finalizer can
       then read or replace the annotations. */
    PyObject *pairs = op->func_annotations;
    Py_INCREF(pairs);
    Py_ssize_t size = PyTuple_GET_SIZE(pairs);
    assert(size % 2 == 0);

    PyObject *dict = PyDict_New();
    int status = dict == NULL ? -1 : 0;
    for (Py_ssize_t i = 1; status == 0 && i < size; i += 2) {
        status = PyDict_SetItem(dict, PyTuple_GET_ITEM(pairs, i - 1),
                                PyTuple_GET_ITEM(pairs, i));
    }
    if (status == 0 && op->func_annotations == pairs) {
        Py_INCREF(dict);
        Py_SETREF(op->func_annotations, dict);
    }
    Py_XDECREF(dict);
    Py_DECREF(pairs);
    return status;
}

