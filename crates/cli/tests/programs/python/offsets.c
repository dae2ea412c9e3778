// Prints what this interpreter's headers say of each field of memline's `Layout`, in that order.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define SAY(name, value) printf(#name " %zu\n", (size_t)(value))
#define AT(name, type, field) SAY(name, offsetof(type, field))

int main(void) {
#if PY_MINOR_VERSION <= 10
    AT(thread_frame, PyThreadState, frame);
    AT(frame_previous, PyFrameObject, f_back);
    AT(frame_code, PyFrameObject, f_code);
    AT(frame_instruction, PyFrameObject, f_lasti);
    AT(code_name, PyCodeObject, co_name);
#else
#if PY_MINOR_VERSION <= 12
    AT(thread_frame, PyThreadState, cframe);
    AT(cframe_frame, _PyCFrame, current_frame);
    AT(frame_code, _PyInterpreterFrame, f_code);
    AT(frame_instruction, _PyInterpreterFrame, prev_instr);
#else
    AT(thread_frame, PyThreadState, current_frame);
    AT(frame_code, _PyInterpreterFrame, f_executable);
    AT(frame_instruction, _PyInterpreterFrame, instr_ptr);
#endif
    AT(frame_previous, _PyInterpreterFrame, previous);
    AT(frame_owner, _PyInterpreterFrame, owner);
    SAY(owned_by_generator, FRAME_OWNED_BY_GENERATOR);
    AT(code_name, PyCodeObject, co_qualname);
    AT(code_first_traceable, PyCodeObject, _co_firsttraceable);
#endif
#if PY_MINOR_VERSION == 11
    AT(frame_is_entry, _PyInterpreterFrame, is_entry);
#elif PY_MINOR_VERSION >= 14
    SAY(first_shim_owner, FRAME_OWNED_BY_INTERPRETER);
#elif PY_MINOR_VERSION >= 12
    SAY(first_shim_owner, FRAME_OWNED_BY_CSTACK);
#endif
#if PY_MINOR_VERSION >= 14 && defined(Py_GIL_DISABLED)
    AT(frame_copy, _PyInterpreterFrame, tlbc_index);
    AT(code_copies, PyCodeObject, co_tlbc);
    AT(copies_entries, _PyCodeArray, entries);
#endif
#if PY_MINOR_VERSION == 9
    AT(code_lines, PyCodeObject, co_lnotab);
#else
    AT(code_lines, PyCodeObject, co_linetable);
#endif
#if PY_MINOR_VERSION <= 10
    SAY(code_bytes, sizeof(PyCodeObject));
#else
    AT(code_bytes, PyCodeObject, co_code_adaptive);
#endif
    AT(code_file, PyCodeObject, co_filename);
    AT(code_first_line, PyCodeObject, co_firstlineno);
    AT(object_type, PyObject, ob_type);
    AT(object_length, PyVarObject, ob_size);
    AT(type_basic_size, PyTypeObject, tp_basicsize);
    AT(type_dealloc, PyTypeObject, tp_dealloc);
    AT(bytes_data, PyBytesObject, ob_sval);
    AT(string_length, PyASCIIObject, length);
    SAY(ascii_data, sizeof(PyASCIIObject));
    SAY(compact_data, sizeof(PyCompactUnicodeObject));
    AT(separate_data, PyUnicodeObject, data);
    AT(string_state, PyASCIIObject, state);
#define BIT(name, field)                                                    \
    {                                                                       \
        PyASCIIObject string;                                               \
        unsigned state;                                                     \
        memset(&string, 0, sizeof string), string.state.field = 1;          \
        memcpy(&state, &string.state, 4), SAY(name, __builtin_ctz(state));  \
    }
    BIT(kind_bit, kind) BIT(compact_bit, compact) BIT(ascii_bit, ascii)
}
