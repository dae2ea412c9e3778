//! Tells from a function's instructions whether `rbp` points to its frame record.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Entered,
    Pushed,
    Linked,
}

/// Whether `rbp` points to the frame record at the call whose last byte is at `call`, in the function at `entry`.
///
/// The first changes of `rsp` and `rbp` must be `push rbp` and `mov rbp, rsp`. After them only an epilogue may change `rbp`.
pub(super) fn is_kept(bytes: &[u8], entry: u64, call: u64) -> bool {
    let (mut stage, mut is_at_call) = (Stage::Entered, false);
    let mut factory = InstructionInfoFactory::new();
    for instruction in Decoder::with_ip(64, bytes, entry, DecoderOptions::NONE) {
        let mut writes = |register| {
            factory.info(&instruction).used_registers().iter().any(|used| {
                used.register().full_register() == register
                    && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
            })
        };
        stage = match (stage, instruction.mnemonic(), operands(&instruction)) {
            _ if instruction.is_invalid() => return false,
            (Stage::Entered, Mnemonic::Push, [Register::RBP, _]) => Stage::Pushed,
            (Stage::Pushed, Mnemonic::Mov, [Register::RBP, Register::RSP]) => Stage::Linked,
            // A function may return early, without a frame.
            (Stage::Entered, Mnemonic::Ret, _) => stage,
            (Stage::Linked, Mnemonic::Leave | Mnemonic::Pop, _) => stage,
            _ if writes(Register::RBP) || stage != Stage::Linked && writes(Register::RSP) => return false,
            _ => stage,
        };
        is_at_call |= instruction.next_ip() == call.wrapping_add(1)
            && matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall);
    }
    is_at_call
}

fn operands(instruction: &Instruction) -> [Register; 2] {
    [instruction.op0_register(), instruction.op1_register()]
}
