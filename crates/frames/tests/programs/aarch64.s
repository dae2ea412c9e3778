// What GCC, newer LLVMs, linkers and people write, and the Clang that builds the tests does not.
// Only `calls_far` has unwind information, by which it is found when stripped. The instructions must give the figures.

        .arch armv8.5-a+sve+memtag

        .macro function name
        .type \name, @function
\name:
        .endm
        .macro end name
        .size \name, . - \name
        .endm

        .text
        function falls_through
        mov x0, 0
        end falls_through

        function reserves_1008
        sub sp, sp, 1008
        add sp, sp, 1008
        ret
        end reserves_1008

        function through_register
        mov x12, 0x4240
        movk x12, 0xf, lsl 16
        sub sp, sp, x12
        add sp, sp, x12
        ret
        end through_register

        function through_bit_pattern
        orr x12, xzr, 0x3fff0
        sub sp, sp, x12
        add sp, sp, x12
        ret
        end through_bit_pattern

        function through_literal
        ldr x12, 1f
        sub sp, sp, x12
        add sp, sp, x12
        ret
1:      .xword 48000
        end through_literal

        function every_push
        str x19, [sp, -16]!
        stp d8, d9, [sp, -32]!
        stp q10, q11, [sp, -64]!
        str q12, [sp, -128]!
        stg sp, [sp, -256]!
        stg sp, [sp], 256
        ld1 {v0.2d-v3.2d}, [sp], 64
        ld1 {v0.1d-v1.1d}, [sp], 16
        ldr q12, [sp], 48
        ldp q10, q11, [sp], 64
        ldp w0, w1, [sp], 32
        ldr x19, [sp], 16
        b reserves_1008
        end every_push

        function probes_as_gcc
        sub x12, sp, 0x50000
1:      sub sp, sp, 0x10000
        str xzr, [sp, 1024]
        cmp sp, x12
        b.ne 1b
        sub sp, sp, 32
        add sp, sp, 32
        add sp, sp, 0x50000
        ret
        end probes_as_gcc

        function probes_as_llvm
        mov x29, sp
        sub x9, sp, 0x5000
        and x9, x9, -64
1:      sub sp, sp, 0x1000
        cmp sp, x9
        b.le 2f
        str xzr, [sp]
        b 1b
2:      mov sp, x9
        mov sp, x29
        ret
        end probes_as_llvm

        function probes_for_alloca
        stp x29, x30, [sp, -16]!
        mov x29, sp
        sub x0, sp, x0
1:      cmp sp, x0
        b.eq 2f
        sub sp, sp, 0x10000
        str xzr, [sp, 1024]
        b 1b
2:      mov sp, x29
        ldp x29, x30, [sp], 16
        ret
        end probes_for_alloca

        function vectors
        mov x29, sp
        addvl sp, sp, -3
        addpl sp, sp, -8
        add z29.d, z29.d, z29.d
        fmov d29, x0
        mov sp, x29
        ret
        end vectors

        function probes_for_vectors
        cntb x12, all, mul #5
        lsl x12, x12, 6
1:      cmp x12, 61440
        b.lt 2f
        sub sp, sp, 61440
        str xzr, [sp]
        sub x12, x12, 61440
        b 1b
2:      sub sp, sp, x12
        brk 0
        end probes_for_vectors

// The table's third entry is beyond the range check, and would enter the prologue a second time.
        function switch_as_gcc
0:      stp x29, x30, [sp, -16]!
        adrp x1, offsets
        add x1, x1, :lo12:offsets
        cmp w0, 1
        b.ls 3f
1:      ldp x29, x30, [sp], 16
        ret
2:      ldp x29, x30, [sp], 16
        b reserves_1008
3:      ldrb w1, [x1, w0, uxtw]
        adr x2, 4f
        add x1, x2, w1, sxtb 2
        br x1
4:      bl every_push
        b 1b
        end switch_as_gcc
        .section .rodata
offsets:
        .byte 0, (2b - 4b) / 4, (0b - 4b) / 4
        .text

        function switch_from_stack
        stp x1, x30, [sp, -16]!
        ldr x1, [sp]
        ldrh w1, [x1, w0, uxtw 1]
        adr x2, 1f
        add x1, x2, w1, sxth 2
        br x1
1:      bl reserves_1008
        ldp x1, x30, [sp], 16
        ret
        end switch_from_stack

// Were the call to return, the path would arrive at the tail call with a frame.
        function gives_up
        cbz x0, 1f
        stp x29, x30, [sp, -96]!
        bl falls_nowhere
1:      b reserves_1008
        end gives_up

        function falls_nowhere
        brk 1
        end falls_nowhere

        function patched
        stp x29, x30, [sp, -16]!
        b erratum_veneer
1:      ldp x29, x30, [sp], 16
        b reserves_1008
        end patched

        function erratum_veneer
        ldr x0, [x0, 8]
        b 1b
        end erratum_veneer

// The words would decode as `sub sp, sp, 4080` and as nothing.
        function holds_data
        ret
        .word 0xd13fc3ff, 0x02000000
        end holds_data
        .word 0xd13fc3ff

        .weak absent
        function calls_absent
        stp x29, x30, [sp, -16]!
        bl absent
        ldp x29, x30, [sp], 16
        ret
        end calls_absent

        function authenticates
        paciasp
        stp x29, x30, [sp, -16]!
        blraa x0, x1
        ldp x29, x30, [sp], 16
        retaa
        end authenticates

        function switches_stack
        mov sp, x0
        ret
        end switches_stack

        function undecodable
        .inst 0x02000000
        ret
        end undecodable

        .globl calls_far
        function calls_far
        .cfi_startproc
        stp x29, x30, [sp, -16]!
        .cfi_def_cfa_offset 16
        bl far_away
        ldp x29, x30, [sp], 16
        .cfi_def_cfa_offset 0
        ret
        .cfi_endproc
        end calls_far

        .section .far, "ax"
        function far_away
        sub sp, sp, 2000
        add sp, sp, 2000
        ret
        end far_away
