
/* Appended to Objects/codeobject.c while a build with probes is compiled. The constants and the
   slot computations match src/model/probe.rs. */

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define CPATCH_MAP_PATH "/proc/cpatch-function-map"
#define CPATCH_IMPORT_LISTING_PATH "/proc/cpatch-import-listing"
#define CPATCH_SLOT_BITS 22
#define CPATCH_PYTHON_SLOTS (1u << CPATCH_SLOT_BITS)
#define CPATCH_PAGE_SIZE 4096
#define CPATCH_FIRST_PAGES 65521
#define CPATCH_CACHE_BITS 14

/* The slots of Python functions. NULL unless this process runs under cpatch's tracer. */
static unsigned char *cpatch_map;

/* The slots of recently entered code objects, indexed by the low bits of their address. An entry
   holds the remaining address bits above the slot, so that one store updates both. */
static uint64_t cpatch_slot_cache[1 << CPATCH_CACHE_BITS];

/* Maps a range of the function map, at `address` unless that is NULL. Returns NULL on failure. */
static void *
cpatch_map_slots(void *address, size_t count, off_t first_slot)
{
    int descriptor = open(CPATCH_MAP_PATH, O_RDWR | O_CLOEXEC);
    int flags = MAP_SHARED | (address == NULL ? 0 : MAP_FIXED);
    void *slots = MAP_FAILED;
    if (descriptor >= 0) {
        slots = mmap(address, count, PROT_READ | PROT_WRITE, flags, descriptor, first_slot);
        close(descriptor);
    }
    if (slots == MAP_FAILED) {
        /* Tells the tracer, if there is one, that the trace is incomplete. */
        access(CPATCH_MAP_PATH, F_OK);
        return NULL;
    }
    return slots;
}

/* Called by the constructor of each binary; the first call precedes main(). */
__attribute__((visibility("default"))) void
_PyCpatch_map_flags(size_t text_size, char *flags, char *flags_end, char *binary_end)
{
    static int has_opened_map;
    int saved_errno = errno;
    if (!has_opened_map) {
        has_opened_map = 1;
        cpatch_map = cpatch_map_slots(NULL, CPATCH_PYTHON_SLOTS, 0);
    }
    /* The mapping replaces whole pages, so no data may follow the flags. */
    if (cpatch_map != NULL && flags < flags_end && binary_end - flags_end < 8) {
        off_t first_slot = CPATCH_PYTHON_SLOTS + text_size % CPATCH_FIRST_PAGES * CPATCH_PAGE_SIZE;
        cpatch_map_slots(flags, flags_end - flags, first_slot);
    }
    errno = saved_errno;
}

static uint32_t
cpatch_compute_slot(PyCodeObject *code)
{
    const uint32_t initial_hash = 0x811c9dc5u, prime = 0x01000193u;
    uint32_t hash = initial_hash;
    PyObject *path = code->co_filename;
    for (Py_ssize_t index = 0; index < PyUnicode_GET_LENGTH(path); index++) {
        Py_UCS4 character = PyUnicode_READ_CHAR(path, index);
        hash = character == '/' ? initial_hash : (hash ^ character) * prime;
    }
    int is_module = PyUnicode_CompareWithASCIIString(code->co_name, "<module>") == 0;
    hash = (hash ^ (is_module ? 0 : (uint32_t)code->co_firstlineno)) * prime;
    return hash % CPATCH_PYTHON_SLOTS;
}

#define CPATCH_CACHE_ENTRY(code) \
    cpatch_slot_cache[(uintptr_t)(code) / 16 % (1 << CPATCH_CACHE_BITS)]

__attribute__((no_instrument_function)) void
_PyCpatch_enter_code(void *code)
{
    if (cpatch_map == NULL) {
        return;
    }
    uint64_t tag = (uintptr_t)code / 16 >> CPATCH_CACHE_BITS;
    uint64_t entry = CPATCH_CACHE_ENTRY(code);
    if (entry >> CPATCH_SLOT_BITS != tag) {
        entry = tag << CPATCH_SLOT_BITS | cpatch_compute_slot(code);
        CPATCH_CACHE_ENTRY(code) = entry;
    }
    unsigned char *slot = &cpatch_map[entry % CPATCH_PYTHON_SLOTS];
    if (*slot == 0) {
        *slot = 1;
    }
}

/* Tells the tracer if the caller of os.listdir() is importlib. */
void
_PyCpatch_announce_listing(void)
{
    PyObject *globals = cpatch_map == NULL ? NULL : PyEval_GetGlobals();
    PyObject *name = globals == NULL ? NULL : PyDict_GetItemString(globals, "__name__");
    if (name != NULL && PyUnicode_Check(name)
        && (PyUnicode_CompareWithASCIIString(name, "_frozen_importlib_external") == 0
            || PyUnicode_CompareWithASCIIString(name, "importlib._bootstrap_external") == 0))
    {
        access(CPATCH_IMPORT_LISTING_PATH, F_OK);
    }
}

/* Another code object may be allocated at the same address. */
static void
cpatch_forget_code(void *code)
{
    if (cpatch_map != NULL) {
        CPATCH_CACHE_ENTRY(code) = 0;
    }
}
