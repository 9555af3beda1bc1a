static int
compiler_visit_argannotation(struct compiler *c, identifier id,
    expr_ty annotation, PyObject *names)
{
    if (annotation == NULL) {
        return 1;
    }
    PyObject *name = _Py_Mangle(c->u->u_private, id);
    if (name == NULL) {
        return 0;
    }
    int status = PyList_Append(names, name);
    Py_DECREF(name);  /* From here on, borrowed from names. */
    if (status < 0) {
        return 0;
    }

    if (c->c_future->ff_features & CO_FUTURE_ANNOTATIONS) {
        /* The value is known now, so no code is needed: it follows its name
           in the list, which the caller turns into one constant. */
        PyObject *value = _PyAST_ExprAsUnicode(annotation);
        if (value == NULL) {
            return 0;
        }
        status = PyList_Append(names, value);
        Py_DECREF(value);
        return status == 0;
    }
    ADDOP_LOAD_CONST(c, name);
    VISIT(c, expr, annotation);
    return 1;
}
