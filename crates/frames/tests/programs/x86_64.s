# Assembly without unwind information, doing what compilers do not.

        .macro function name
        .type \name, @function
\name:
        .endm

        .text
        function falls_through
        xor %eax, %eax
        .size falls_through, . - falls_through

        function reserves_1000
        sub $1000, %rsp
        add $1000, %rsp
        ret
        .size reserves_1000, . - reserves_1000

        function jumps_by_return
        push %rdi
        ret
        .size jumps_by_return, . - jumps_by_return

        function switches_stack
        mov %rdi, %rsp
        ret
        .size switches_stack, . - switches_stack

        function undecodable
        .byte 0x06
        ret
        .size undecodable, . - undecodable

        .section .note.GNU-stack, "", @progbits
