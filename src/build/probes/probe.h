/* Included before every translation unit of a build with probes. It includes no header, because
   each unit must choose its own feature macros. */
#if !defined(__ASSEMBLER__) && !defined(_Py_CPATCH_PROBE_H)
#define _Py_CPATCH_PROBE_H

__attribute__((visibility("default"))) void _PyCpatch_enter_code(void *code);
__attribute__((visibility("default"))) void _PyCpatch_announce_listing(void);

__asm__(
    /* With -pg -mfentry, every function starts with a call of __fentry__. This macro replaces that
       call with a store to a byte of the function's own, which costs a fraction of the time. */
    ".macro _PyCpatch_set_flag\n"
    "    .pushsection cpatch_flags,\"aw\",@nobits\n"
    "    .Lcpatch_flag\\@: .zero 1\n"
    "    .popsection\n"
    "    movb $1, .Lcpatch_flag\\@(%rip)\n"
    ".endm\n"
    ".macro call target:vararg\n"
    "    .irp probe, __fentry__, __fentry__@PLT, *__fentry__@GOTPCREL(%rip)\n"
    "        .ifc \"\\target\",\"\\probe\"\n"
    "            _PyCpatch_set_flag\n"
    "            .set .Lcpatch_is_call, 0\n"
    "        .endif\n"
    "    .endr\n"
    "    .if .Lcpatch_is_call\n"
    "        callq \\target\n"
    "    .endif\n"
    "    .set .Lcpatch_is_call, 1\n"
    ".endm\n"
    ".set .Lcpatch_is_call, 1\n"

    /* Each binary gets one copy of the following. The first part aligns its flags to a page. */
    ".pushsection cpatch_flags,\"awG\",@nobits,_PyCpatch_constructor,comdat\n"
    ".balign 4096\n"
    ".popsection\n"

    ".weak _PyCpatch_map_flags\n"
    ".hidden __ehdr_start, _etext, __start_cpatch_flags, __stop_cpatch_flags, _end\n"
    ".pushsection .text._PyCpatch_constructor,\"axG\",@progbits,_PyCpatch_constructor,comdat\n"
    ".Lcpatch_constructor:\n"
    "    movq _PyCpatch_map_flags@GOTPCREL(%rip), %rax\n"
    "    testq %rax, %rax\n"
    "    je 1f\n"
    "    leaq _etext(%rip), %rdi\n"
    "    leaq __ehdr_start(%rip), %rsi\n"
    "    subq %rsi, %rdi\n"
    "    leaq __start_cpatch_flags(%rip), %rsi\n"
    "    leaq __stop_cpatch_flags(%rip), %rdx\n"
    "    leaq _end(%rip), %rcx\n"
    "    jmp *%rax\n"
    "1:  ret\n"
    ".popsection\n"

    /* The priority runs this before the binary's own constructors. */
    ".pushsection .init_array.00001,\"awG\",@init_array,_PyCpatch_constructor,comdat\n"
    ".balign 8\n"
    ".quad .Lcpatch_constructor\n"
    ".popsection\n");

#endif
