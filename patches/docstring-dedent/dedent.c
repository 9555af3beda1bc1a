
/* Return the number of consecutive spaces at text[start:]. */
static Py_ssize_t
count_spaces(PyObject *text, Py_ssize_t start)
{
    Py_ssize_t length = PyUnicode_GET_LENGTH(text);
    Py_ssize_t end = start;
    while (end < length && PyUnicode_READ_CHAR(text, end) == ' ') {
        end++;
    }
    return end - start;
}

/* Return the index just past the first newline in text[start:], or the length
   of text if there is none. */
static Py_ssize_t
find_next_line(PyObject *text, Py_ssize_t start)
{
    Py_ssize_t length = PyUnicode_GET_LENGTH(text);
    /* The search cannot fail: text is a ready str. */
    Py_ssize_t newline = PyUnicode_FindChar(text, '\n', start, length, 1);
    assert(newline >= -1);
    return newline < 0 ? length : newline + 1;
}

/* Return the indentation that the lines after the first have in common.
   Lines that hold only spaces are ignored. */
static Py_ssize_t
common_indentation(PyObject *text)
{
    Py_ssize_t length = PyUnicode_GET_LENGTH(text);
    Py_ssize_t common = -1;
    Py_ssize_t line = find_next_line(text, 0);
    while (line < length) {
        Py_ssize_t spaces = count_spaces(text, line);
        Py_ssize_t content = line + spaces;
        int blank = (content == length
                     || PyUnicode_READ_CHAR(text, content) == '\n');
        if (!blank && (common < 0 || spaces < common)) {
            common = spaces;
        }
        line = find_next_line(text, content);
    }
    return Py_MAX(common, 0);
}

/* Return text, which has no tabs, without the spaces that start its first
   line and without the common indentation of the others.

   No line is dropped, because doctest derives line numbers from __doc__.
   Code points are copied as they are, never encoded, so that lone surrogates
   are preserved. */
static PyObject *
remove_indentation(PyObject *text)
{
    Py_ssize_t length = PyUnicode_GET_LENGTH(text);
    Py_ssize_t common = common_indentation(text);
    Py_ssize_t start = count_spaces(text, 0);
    if (common == 0) {
        return PyUnicode_Substring(text, start, length);
    }

    /* Only spaces are removed, so the result has the same kind as text. */
    PyObject *result = PyUnicode_New(length, PyUnicode_MAX_CHAR_VALUE(text));
    if (result == NULL) {
        return NULL;
    }
    Py_ssize_t written = 0;
    while (start < length) {
        Py_ssize_t end = find_next_line(text, start);
        if (PyUnicode_CopyCharacters(result, written,
                                     text, start, end - start) < 0) {
            Py_DECREF(result);
            return NULL;
        }
        written += end - start;
        Py_ssize_t spaces = count_spaces(text, end);
        start = end + Py_MIN(spaces, common);
    }
    if (PyUnicode_Resize(&result, written) < 0) {
        Py_DECREF(result);
        return NULL;
    }
    return result;
}

/* Return the text to store as __doc__, or NULL with an exception set.
   The reference is borrowed from the compiler's cache of constants. */
static PyObject *
compiler_dedent_docstring(struct compiler *c, PyObject *docstring)
{
    PyObject *expanded = PyObject_CallMethod(docstring, "expandtabs", NULL);
    if (expanded == NULL) {
        return NULL;
    }
    PyObject *dedented = remove_indentation(expanded);
    Py_DECREF(expanded);
    if (dedented == NULL) {
        return NULL;
    }
    /* A str is its own cache key: see _PyCode_ConstantKey(). */
    PyObject *cached = PyDict_SetDefault(c->c_const_cache, dedented, dedented);
    Py_DECREF(dedented);
    return cached;
}
