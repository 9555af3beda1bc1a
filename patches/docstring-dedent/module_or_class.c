            /* Compile a copy of the node, to leave the AST as it is. */
            struct _expr literal = *st->v.Expr.value;
            literal.v.Constant.value = compiler_dedent_docstring(c, docstring);
            if (literal.v.Constant.value == NULL) {
                return ${failure};
            }
            VISIT(c, expr, &literal);
