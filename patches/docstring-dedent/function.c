        if (docstring != NULL) {
            docstring = compiler_dedent_docstring(c, docstring);
            if (docstring == NULL) {
                compiler_exit_scope(c);
                return ${failure};
            }
        }
