use memline_profile::{
    AllocatorInfo, Frame, InlineFrames, InterpretedFrame, Kind, Module, ModuleNames, NodeId, Outcome, SiteId,
    SiteKey, SiteTableBuilder, SourceFrame, StackEnd, Stacks, Totals,
};

use super::*;

const LOOP: &str = "_PyEval_EvalFrameDefault";

/// A profile of one image, which is described by the names in its stacks.
#[derive(Default)]
struct Sketch {
    image: Image,
    names: ModuleNames,
    sites: SiteTableBuilder,
    next_site: u32,
}

impl Sketch {
    /// Adds a native stack of `functions`, outermost first.
    fn native(&mut self, end: StackEnd, functions: &[&str]) -> NodeId {
        let stacks = &mut self.image.stacks;
        let module = stacks.add_module(Module::default());
        functions.iter().fold(Stacks::root(end), |caller, &function| {
            let svma =
                function.bytes().fold(0u64, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
            let frames = vec![SourceFrame { function: Some(function.into()), ..SourceFrame::default() }];
            self.names.addresses.insert(svma, InlineFrames { frames, ..InlineFrames::default() });
            let frame = stacks.add_frame(Frame::Native { module, svma });
            stacks.push(frame, caller)
        })
    }

    /// Adds a site with one allocation. Its `interpreted` functions are outermost first, and entry frames start with `>`.
    fn site(&mut self, end: StackEnd, native: &[&str], interpreted: &[&str]) {
        let (native, stacks) = (self.native(end, native), &mut self.image.stacks);
        let interpreted = interpreted.iter().fold(Stacks::EMPTY, |caller, name| {
            let (function, is_entry) = (name.trim_start_matches('>').into(), name.starts_with('>'));
            let frame = InterpretedFrame { function, file: "job.py".into(), line: Some(8), is_entry };
            let frame = stacks.add_frame(Frame::Interpreted(&frame));
            stacks.push(frame, caller)
        });
        let (key, totals) = (
            SiteKey {
                allocator: AllocatorInfo::of_kind(Kind::Heap),
                outcome: Outcome::Allocated,
                native_stack: native,
                interpreted_stack: (interpreted != Stacks::EMPTY).then_some(interpreted),
                regions: RegionPathId::default(),
                label: Default::default(),
            },
            Totals { allocations: 1, ..Totals::default() },
        );
        self.sites.push(&memline_profile::Site { id: SiteId(self.next_site), key, totals });
        self.next_site += 1;
    }

    fn analyse(mut self) -> Analysis {
        let (mut merger, mut contents) = (Merger::default(), Contents::default());
        self.image.memory.extend(self.sites.finish());
        contents.names.modules.push(self.names);
        merger.add(&self.image);
        merger.finish(&contents)
    }
}

/// Each site's functions, outermost first, and its count of allocations.
fn sites(analysis: &Analysis) -> Vec<(Vec<&str>, u64)> {
    let functions = |site: &Site| {
        let mut functions: Vec<_> =
            analysis.stacks.frames(site.stack).flat_map(|frame| frame.function).collect();
        functions.reverse();
        functions
    };
    analysis.sites.iter().map(|site| (functions(&site), site.totals.allocations)).collect()
}

#[test]
fn interpreted_frames_go_inside_the_evaluation_loop_that_ran_them() {
    let mut sketch = Sketch::default();
    let native = ["main", LOOP, "list_sort", LOOP, "array_new"];
    sketch.site(StackEnd::Complete, &native, &[">module", "train", ">key", "score"]);
    sketch.site(StackEnd::Complete, &native, &[">module", ">key"]);
    sketch.site(StackEnd::Complete, &native, &[]);
    let analysis = sketch.analyse();
    assert_eq!(
        sites(&analysis),
        [
            (vec!["main", LOOP, "module", "train", "list_sort", LOOP, "key", "score", "array_new"], 1),
            (vec!["main", LOOP, "module", "list_sort", LOOP, "key", "array_new"], 1),
            (native.to_vec(), 1),
        ]
    );
    let score = analysis.stacks.frames(analysis.sites.iter().next().unwrap().stack).nth(1).unwrap();
    assert_eq!((score.language, score.file, score.line), (crate::Language::Python, Some("job.py"), Some(8)));
}

#[test]
fn a_native_stack_that_was_cut_short_keeps_every_interpreted_frame_and_its_ending() {
    let mut sketch = Sketch::default();
    sketch.site(StackEnd::TooDeep, &["list_sort", LOOP, "array_new"], &[">module", "train", ">key"]);
    let analysis = sketch.analyse();
    assert_eq!(sites(&analysis), [(vec!["module", "train", "list_sort", LOOP, "key", "array_new"], 1)]);
    assert_eq!(analysis.stacks.end(analysis.sites.iter().next().unwrap().stack), StackEnd::TooDeep);
}

#[test]
fn sites_that_differ_only_in_the_allocators_frames_are_one() {
    let mut sketch = Sketch::default();
    for interpreted in [&[][..], &[">module"]] {
        sketch.site(StackEnd::Complete, &[LOOP, "make", "operator new(unsigned long)"], interpreted);
        sketch.site(StackEnd::Complete, &[LOOP, "make"], interpreted);
    }
    assert_eq!(sites(&sketch.analyse()), [(vec![LOOP, "make"], 2), (vec![LOOP, "module", "make"], 2)]);
}
