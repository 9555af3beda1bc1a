    if (expand_annotations(op) < 0) {
        return NULL;
    }
