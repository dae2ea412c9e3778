//! Follows every path through one function, keeping track of the stack pointer.
//!
//! The instructions decide, because unwind rules fall silent once there is a frame pointer, and some
//! code has none. The rules serve where the instructions cannot: they expose calls that do not return,
//! and give the depth in code that no visible jump reaches.

use rustc_hash::FxHashSet;

use super::blocks::Blocks;
use super::reach::Reach;
use super::registers::stated_depth;
use super::{Flow, Processor, Reader, Registers, SurveyedCode, Table, Value};
use crate::body::{Body, Call};
use crate::image::Slot;
use crate::pieces::{ControlFlow, Piece, PieceKind};

/// Reads the function that starts at `entry`. For a resolver, it also finds what that may return.
pub(crate) fn read_body<'a>(
    code: SurveyedCode<'_, 'a, impl Processor>,
    entry: u64,
    is_resolver: bool,
) -> Body<'a> {
    let walk = Walk::run(code, entry, is_resolver, Blocks::new(false));
    if !walk.blocks.grows_in_loop {
        return walk.finish();
    }
    // The figures now include some arbitrary number of rounds. A lower bound may count only the first.
    Body { is_dynamic: true, ..Walk::run(code, entry, is_resolver, Blocks::new(true)).finish() }
}

struct Walk<'c, 'a, P: Processor> {
    code: SurveyedCode<'c, 'a, P>,
    reader: P::Reader<'c>,
    blocks: Blocks<P>,
    reach: Reach,
    body: Body<'a>,
    /// The pieces that are this function's alone, and so must be read to the last instruction.
    own_pieces: Vec<&'c Piece>,
    /// The jumps whose table was found. A later path may know less, but the table stays the same.
    switches: FxHashSet<u64>,
    /// Stays true while every return gives one of `body.choices`.
    has_known_choices: bool,
}

impl<'c, 'a, P: Processor> Walk<'c, 'a, P> {
    const DEPTH_AT_ENTRY: i64 = P::CONVENTION.return_address_bytes;

    fn run(code: SurveyedCode<'c, 'a, P>, entry: u64, is_resolver: bool, blocks: Blocks<P>) -> Self {
        let mut walk = Self {
            code,
            reader: Reader::new(code.image, entry),
            blocks,
            reach: Reach::default(),
            body: Body::default(),
            own_pieces: Vec::new(),
            switches: FxHashSet::default(),
            has_known_choices: is_resolver,
        };
        let home = code.pieces.at(entry);
        if let Some(home) =
            home.filter(|home| home.range.start == entry && home.kind != PieceKind::Undescribed)
        {
            walk.own_pieces.push(home);
            walk.own_pieces.extend(home.cold_part.and_then(|start| code.pieces.at(start)));
        }
        // A call leaves only its return address, whatever the rules say in the middle of another function.
        let rule = home.filter(|_| !code.survey.is_called(entry)).and_then(|home| home.cfa_at(entry));
        walk.read_from(entry, stated_depth::<P>(rule).unwrap_or(Self::DEPTH_AT_ENTRY));
        let mut index = 0;
        while let Some(&piece) = walk.own_pieces.get(index) {
            walk.read_rest_of(piece);
            index += 1;
        }
        walk
    }

    fn finish(mut self) -> Body<'a> {
        self.body.calls.sort_unstable_by(|a, b| b.cmp(a));
        self.body.calls.dedup_by_key(|call| call.target);
        if !self.has_known_choices {
            self.body.choices.clear();
        }
        Body {
            frame_bytes: self.reach.frame as u64,
            reach_bytes: self.reader.reach(self.reach.frame) as u64,
            ranges: self.blocks.ranges(),
            ..self.body
        }
    }

    fn read_from(&mut self, address: u64, depth: i64) {
        self.blocks.reach(address, &Registers::at_depth(depth));
        while let Some((start, registers)) = self.blocks.next() {
            match self.code.pieces.at(start) {
                Some(piece) if piece.kind != PieceKind::Data => {
                    let end = self.read_block(start, piece, registers);
                    self.blocks.mark_read(start..end);
                }
                _ => self.body.is_undecodable = true,
            }
        }
    }

    /// Reads exception handlers, and the targets of jumps that could not be followed.
    fn read_rest_of(&mut self, piece: &Piece) {
        let mut next = piece.range.start;
        while let Some(unread) = self.blocks.first_unread(next..piece.range.end) {
            next = unread.end;
            if let Some(start) = self.code.skip_padding(unread) {
                self.read_from(
                    start,
                    stated_depth::<P>(piece.cfa_at(start)).unwrap_or(self.reach.resting_depth()),
                );
                next = start;
            }
        }
        for depth in piece.rules().filter_map(|rule| stated_depth::<P>(Some(rule))) {
            self.reach.note_depth(depth);
        }
    }

    /// Returns the address after the last instruction read, which is always beyond `start`.
    fn read_block(&mut self, start: u64, piece: &'c Piece, mut registers: Registers<P>) -> u64 {
        registers.learn(piece.cfa_at(start));
        self.reach.note_depth(registers.depth);
        self.reader.start_block(start);
        // The address of the last call, while only padding has followed it.
        let mut last_call = None;
        loop {
            let address = self.reader.address();
            if address >= piece.range.end {
                if last_call.is_none() {
                    self.run_off_end(address, &registers, piece);
                }
                return address;
            }
            if last_call.is_some_and(|call| {
                piece.cfa_at(call) != piece.cfa_at(address) || self.code.survey.is_data(address)
            }) {
                return address;
            }
            if address != start && piece.kind == PieceKind::Undescribed && self.code.is_entry(address, piece)
            {
                if last_call.is_none() {
                    self.jump(Value::Number(address), &registers, piece);
                }
                return address;
            }
            let is_case = !self.switches.is_empty() && self.blocks.starts_at(address);
            if address != start && (is_case || self.code.survey.is_jump_target(address)) {
                match last_call {
                    Some(_) => self.blocks.reach_after_call(address, registers),
                    None => self.blocks.reach(address, &registers),
                }
                return address;
            }
            let flow = self.reader.step(piece, &mut registers);
            match flow {
                Flow::Call(_) => last_call = Some(address),
                Flow::Padding => {}
                _ => last_call = None,
            }
            if !self.follow(flow, address, piece, &mut registers) {
                return self.reader.address().max(address + 1);
            }
            self.reach.note_depth(registers.depth);
        }
    }

    /// Acts on what the instruction at `site` did, and returns whether the next one can follow.
    fn follow(&mut self, flow: Flow, site: u64, piece: &'c Piece, registers: &mut Registers<P>) -> bool {
        match flow {
            Flow::Next if self.has_known_choices => {
                let taken = self.reader.taken(registers);
                self.body.choices.extend(taken.into_iter().filter_map(|value| self.code.callee(value)));
            }
            Flow::Next | Flow::Padding => {}
            Flow::LostStack => {
                let rule = piece.cfa_at(self.reader.address());
                match stated_depth::<P>(rule) {
                    Some(depth) if rule != piece.cfa_at(site) => registers.depth = depth,
                    _ => self.body.is_dynamic = true,
                }
            }
            Flow::Redirected => self.call(None, 0),
            Flow::Call(target) => {
                // A static link leaves calls to address 0 for weak functions that are absent.
                if target != Value::Number(0) {
                    self.call(self.code.callee(target), registers.depth);
                }
                self.reach.note_call(registers, stated_depth::<P>(piece.cfa_at(site)).is_none());
            }
            Flow::Branch { target, proves: None } => self.jump(Value::Number(target), registers, piece),
            Flow::Branch { target, proves: Some((register, value)) } => {
                let mut registers = registers.clone();
                registers.assume(register, value);
                self.jump(Value::Number(target), &registers, piece);
            }
            Flow::Jump { target, table } => {
                if !self.switch(table, site, registers, piece) {
                    self.jump(target, registers, piece);
                }
                return false;
            }
            Flow::Return { result } => {
                self.has_known_choices &= result.is_fixed();
                return false;
            }
            Flow::Stop => return false,
            Flow::Undecodable => {
                self.body.is_undecodable = true;
                return false;
            }
        }
        true
    }

    fn call(&mut self, target: Option<Slot<'a>>, held: i64) {
        self.body.calls.push(Call { target, held_bytes: held.max(0) as u64 });
    }

    fn switch(
        &mut self,
        table: Option<Table>,
        site: u64,
        registers: &Registers<P>,
        piece: &'c Piece,
    ) -> bool {
        let cases = table.map(|table| self.code.cases(table, site, piece)).unwrap_or_default();
        // The cases of a lost table are among what is read last, provided that the piece is this function's.
        let stays_inside = matches!(table, Some(Table::Lost(base))
            if self.own_pieces.iter().any(|own| own.range.contains(&base) && base != own.range.start));
        if !cases.is_empty() || stays_inside {
            self.switches.insert(site);
        }
        for case in cases {
            self.jump(Value::Number(case), registers, piece);
        }
        self.switches.contains(&site)
    }

    fn jump(&mut self, target: Value, registers: &Registers<P>, from: &'c Piece) {
        match target {
            Value::Number(0) => {}
            Value::Number(address) if address == from.range.end => self.run_off_end(address, registers, from),
            _ => self.transfer(target, registers, from),
        }
    }

    /// Assembly code can fall into the next function. Compiled code gets here only on a path that the
    /// source calls unreachable, and then still has its frame.
    fn run_off_end(&mut self, address: u64, registers: &Registers<P>, from: &'c Piece) {
        let Some(next) = self.code.pieces.at(address) else { return };
        let goes_on = match next.kind {
            PieceKind::Undescribed => self.code.skip_padding(next.range.clone()) == Some(address),
            PieceKind::ColdPart => from.cold_part == Some(address),
            PieceKind::Function => false,
            PieceKind::Data => return,
        };
        if goes_on || registers.depth == Self::DEPTH_AT_ENTRY {
            self.transfer(Value::Number(address), registers, from);
        }
    }

    fn transfer(&mut self, target: Value, registers: &Registers<P>, from: &'c Piece) {
        let (address, piece) = match target {
            Value::Number(address) if from.range.contains(&address) => (address, Some(from)),
            Value::Number(address) => (address, self.code.pieces.at(address)),
            _ => (0, None),
        };
        match piece {
            Some(piece) if !self.code.is_entry(address, piece) => {
                if piece.kind == PieceKind::ColdPart
                    && self.own_pieces.iter().all(|own| own.range != piece.range)
                {
                    self.own_pieces.push(piece);
                }
                self.blocks.reach(address, registers);
            }
            _ => {
                self.has_known_choices = false;
                self.call(self.code.callee(target), registers.depth - Self::DEPTH_AT_ENTRY);
            }
        }
    }
}
