        if (c->c_future->ff_features & CO_FUTURE_ANNOTATIONS) {
            /* Equal constants are merged, so the functions of a file that
               have the same signature share this tuple. */
            PyObject *pairs = PyList_AsTuple(names);
            Py_DECREF(names);
            ADDOP_LOAD_CONST_NEW(c, pairs);
        }
        else {
            Py_DECREF(names);
            ADDOP_I(c, BUILD_TUPLE, 2 * len);
        }
