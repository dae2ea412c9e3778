//! Encodes an image's file. The call tree is most of a large one, and is compressed while the program still runs.

use std::io;

use prost::Message;

use crate::container::StreamEncoder;
use crate::{Image, NodeId, Stacks};

/// How many nodes are encoded at a time.
const BATCH_NODES: u32 = 1 << 16;

/// The numbers of the fields [`Image::stacks`] and [`Image::memory`].
const STACKS_TAG: u32 = 15;
const MEMORY_TAG: u32 = 16;

/// The start of an image's file.
#[derive(Default)]
pub(crate) struct ImageEncoder {
    /// The stream, and the first node that it lacks. An image has none until it has a whole batch of nodes.
    begun: Option<(StreamEncoder, NodeId)>,
}

impl ImageEncoder {
    /// Encodes the whole batches of nodes that `stacks` has gained before `end`. Those nodes must never change.
    pub(crate) fn catch_up(&mut self, stacks: &Stacks, end: NodeId) {
        // After a failure the encoder is empty, so the finisher starts over, and reports it if it fails again.
        if self.begun.is_some() || end.0 >= Stacks::FIRST_NODE.0 + BATCH_NODES {
            self.begun = self.take_with_nodes(stacks, end, BATCH_NODES).ok();
        }
    }

    /// Encodes all of `image` but its nodes and its sites, which is quick, and leaves it as it was.
    pub(crate) fn begin_finishing(self, image: &mut Image) -> ImageFinisher {
        let (nodes, memory) = (image.stacks.take_nodes(), std::mem::take(&mut image.memory));
        let rest = image.encode_to_vec();
        image.stacks.put_nodes(nodes);
        image.memory = memory;
        ImageFinisher { encoder: self, rest }
    }

    /// Takes the stream, and adds nodes to it for as long as `stacks` has at least `least_count` more before `end`.
    fn take_with_nodes(
        &mut self,
        stacks: &Stacks,
        end: NodeId,
        least_count: u32,
    ) -> io::Result<(StreamEncoder, NodeId)> {
        let (mut stream, mut next) = match self.begun.take() {
            Some(begun) => begun,
            None => (StreamEncoder::new()?, Stacks::FIRST_NODE),
        };
        while let count = BATCH_NODES.min(end.0 - next.0)
            && count >= least_count
        {
            let batch = next..NodeId(next.0 + count);
            next = batch.end;
            stream.append_field(STACKS_TAG, &[stacks.batch(batch)])?;
        }
        Ok((stream, next))
    }
}

/// An [`ImageEncoder`] that only needs to read its image, so that another thread can do so too.
pub(crate) struct ImageFinisher {
    encoder: ImageEncoder,
    /// The image's fields, apart from its nodes and its sites.
    rest: Vec<u8>,
}

impl ImageFinisher {
    /// The bytes of the file for `image`, whose stacks have only grown since the last [`ImageEncoder::catch_up`].
    pub(crate) fn finish(mut self, image: &Image) -> io::Result<Vec<u8>> {
        let (mut stream, _) = self.encoder.take_with_nodes(&image.stacks, image.stacks.next_node(), 1)?;
        // A part is copied as it is encoded, and a table of sites may have many megabytes.
        image.memory.iter().try_for_each(|table| stream.append_field(MEMORY_TAG, &table.parts()))?;
        stream.append_encoded(&self.rest)?;
        stream.finish()
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::{Frame, InterpretedFrame, Module, container};

    #[test]
    fn an_image_that_was_encoded_as_it_grew_reads_back_whole() {
        let (mut image, mut encoder) = (Image { pid: 7, ..Image::default() }, ImageEncoder::default());
        let module = image.stacks.add_module(Module::default());
        let script =
            InterpretedFrame { function: "main".into(), line: Some(3), ..InterpretedFrame::default() };
        let frames = [Frame::Native { module, svma: 0x1234 }, Frame::Interpreted(&script)]
            .map(|frame| image.stacks.add_frame(frame));
        for count in 0..BATCH_NODES * 5 / 2 {
            image.stacks.push(frames[count as usize % 2], NodeId(count / 3));
            if count % 50_000 == 0 {
                encoder.catch_up(&image.stacks, image.stacks.next_node());
            }
        }
        assert_eq!(
            encoder.begun.as_ref().map(|(_, next)| next.0),
            Some(Stacks::FIRST_NODE.0 + 2 * BATCH_NODES)
        );
        let bytes = encoder.begin_finishing(&mut image).finish(&image).unwrap();
        let read: Image = container::decode(&bytes, Path::new("a")).unwrap();
        assert!(read == image && read.is_sound());
        assert_eq!(read.stacks.frame(frames[1]), Frame::Interpreted(&script));
    }
}
