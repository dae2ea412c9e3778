//! The instructions around return addresses, as GNU as encodes them.

use memline_unwind::{FrameRule, ReturnSite, SiteReader, aarch64, x86_64};

/// The site between `before` and `after`, which `nop`s of x86-64 surround. It is not aligned.
fn site(before: &[u8], after: &[u8]) -> ReturnSite {
    let code = [&[0x90; 20][before.len()..], before, after, &[0x90; 32]].concat();
    ReturnSite::read(20, |address| Some(u64::from_le_bytes(*code[address as usize..].first_chunk()?)))
}

fn arm_site(before: u32, after: [u32; 2]) -> ReturnSite {
    site(&before.to_le_bytes(), after.map(u32::to_le_bytes).as_flattened())
}

#[test]
fn each_form_of_call_is_told_from_jumps_and_returns() {
    let calls: [&[u8]; 9] = [
        b"\xe8\x49\xfe\xff\xff",         // call .-0x1b2
        b"\x41\xff\xd3",                 // call *%r11
        b"\xff\x10",                     // call *(%rax)
        b"\xff\x14\x03",                 // call *(%rbx,%rax)
        b"\xff\x50\x08",                 // call *8(%rax)
        b"\xff\x54\x24\x08",             // call *8(%rsp)
        b"\xff\x15\x01\x02\x03\x04",     // call *0x4030201(%rip)
        b"\xff\x94\x24\x00\x01\x00\x00", // call *256(%rsp)
        b"\xff\x14\xc5\x00\x01\x00\x00", // call *256(,%rax,8)
    ];
    for call in calls {
        assert!(x86_64::Rule::follows_call(&site(call, &[])), "{call:x?}");
        assert!(!x86_64::Rule::follows_call(&site(&[call, b"\xc3"].concat(), &[])), "{call:x?}");
    }
    for jump in [&b"\xe9\x49\xfe\xff\xff"[..], b"\xff\xe3", b"\xff\x25\x01\x02\x03\x04"] {
        assert!(!x86_64::Rule::follows_call(&site(jump, &[])), "{jump:x?}");
    }
    // bl, blr x3, blraa x1, x2 and blraaz x1; then b, br x3 and ret.
    let arm = [0x97ff_fff0, 0xd63f_0060, 0xd73f_0822, 0xd63f_083f, 0x17ff_fff0, 0xd61f_0060, 0xd65f_03c0];
    let are_calls = arm.map(|before| aarch64::Rule::follows_call(&arm_site(before, [0; 2])));
    assert_eq!(are_calls, [true, true, true, true, false, false, false]);
}

#[test]
fn a_fibers_base_follows_no_call_and_never_returns() {
    let (jump, call) = (b"\x55\xff\xe3", b"\xff\xd3");
    let exit = b"\xf3\x0f\x1e\xfa\x48\x31\xff\xe8\x49\xfe\xff\xff\xf4";
    let sites = [site(jump, exit), site(jump, b"\x0f\x0b"), site(call, b"\x0f\x0b"), site(jump, b"\x5d\xc3")];
    assert_eq!(sites.map(|site| x86_64::Rule::is_fiber_base(&site)), [true, true, false, false]);
    // `mov x0, 0; bl`, after a `ret` and after a `blr`.
    let sites = [0xd65f_03c0, 0xd63f_0060].map(|before| arm_site(before, [0xd280_0000, 0x97ff_fff0]));
    assert_eq!(sites.map(|site| aarch64::Rule::is_fiber_base(&site)), [true, false]);
}

#[test]
fn a_trampolines_rule_is_what_its_epilogue_does() {
    let rule = |after: &[u8]| x86_64::Rule::of_trampoline(&site(b"\xff\xd1", after));
    assert_eq!(rule(b"\x48\x83\xc4\x18\xc3"), Some(x86_64::Rule::from_sp(32, 0)));
    assert_eq!(rule(b"\x5d\xc3"), Some(x86_64::Rule::from_sp(16, -16)));
    assert_eq!([rule(b"\x48\x83\xc4\x80\xc3"), rule(b"\x48\x83\xc4\x18\x5b\xc3")], [None; 2]);
    // `ldp x29, x30, [sp], 32`, and the same with x19 and x20.
    let rule = |pop| aarch64::Rule::of_trampoline(&arm_site(0xd63f_0060, [pop, 0xd65f_03c0]));
    assert_eq!([rule(0xa8c2_7bfd), rule(0xa8c2_53f3)], [aarch64::Rule::from_sp(32, -24, Some(-32)), None]);
}

#[test]
fn after_a_frame_pointer_an_aarch64_frame_is_found_from_its_own_record() {
    let after = |fp_offset| aarch64::Rule::from_sp(96, -72, fp_offset).unwrap().after_frame_pointer();
    assert_eq!([after(Some(-80)), after(None)], [aarch64::Rule::from_fp(80, -72, Some(-80)), None]);
}
