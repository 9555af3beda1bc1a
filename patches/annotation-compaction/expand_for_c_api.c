    if (expand_annotations((PyFunctionObject *)op) < 0) {
        return NULL;
    }
