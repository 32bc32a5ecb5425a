//! Walks the tree of constructors behind a datatype, on a stack of its own so that no chain is too long.

use osc_data::Layout;
use smallvec::SmallVec;

use super::combiner;
use super::error::{DatatypeError, MAX_CONSTRUCTORS};
use super::query::{Contents, Type};

/// Allowed beyond `MAX_CONSTRUCTORS` for each member of the widest struct, since the user made those one by one.
const CONSTRUCTORS_PER_MEMBER: usize = 16;
/// One constructor with this few arguments is decoded faster than an attribute is set and deleted.
const FEW_ARGUMENTS: usize = 32;

pub struct Decoded {
    pub layout: Layout,
    pub was_cheap: bool,
}

/// A derived type whose children are being decoded.
struct Frame {
    contents: Contents,
    size: usize,
    bounds: (i64, i64),
    children: SmallVec<[Layout; 1]>,
}

#[allow(clippy::large_enum_variant, reason = "it is taken apart at once, and a box would cost every decoding")]
enum Opened {
    Leaf(Layout),
    Derived(Frame),
}

pub fn decode(root: Type) -> Result<Decoded, DatatypeError> {
    let mut frame = match open(root)? {
        Opened::Leaf(layout) => return Ok(Decoded { layout, was_cheap: true }),
        Opened::Derived(frame) => frame,
    };
    let few_arguments = frame.contents.numbers.len() <= FEW_ARGUMENTS;
    let (mut parents, mut constructors, mut widest) = (Vec::new(), 1, 0);
    loop {
        widest = widest.max(frame.contents.children());
        match frame.open_next_child()? {
            Some(Opened::Leaf(layout)) => frame.children.push(layout),
            Some(Opened::Derived(child)) => {
                constructors += 1;
                if constructors > MAX_CONSTRUCTORS + widest * CONSTRUCTORS_PER_MEMBER {
                    return Err(DatatypeError::TooManyConstructors);
                }
                parents.push(std::mem::replace(&mut frame, child));
            }
            None => {
                let layout = frame.finish()?;
                let Some(parent) = parents.pop() else {
                    return Ok(Decoded { layout, was_cheap: few_arguments && constructors == 1 });
                };
                frame = parent;
                frame.children.push(layout);
            }
        }
    }
}

fn open(datatype: Type) -> Result<Opened, DatatypeError> {
    if let Some(element) = datatype.named_element() {
        return Ok(Opened::Leaf(Layout::of(element)));
    }
    let size = datatype.size()?;
    if size == 0 {
        return Ok(Opened::Leaf(Layout::default()));
    }
    let envelope = datatype.envelope()?;
    if envelope.is_predefined() {
        let element = datatype.unlisted_element(&envelope).ok_or(DatatypeError::Predefined { size })?;
        return Ok(Opened::Leaf(Layout::of(element)));
    }
    let (bounds, contents) = (datatype.bounds()?, datatype.contents(&envelope)?);
    Ok(Opened::Derived(Frame { children: SmallVec::with_capacity(contents.children()), contents, size, bounds }))
}

impl Frame {
    fn open_next_child(&mut self) -> Result<Option<Opened>, DatatypeError> {
        let index = self.children.len();
        if index == self.contents.children() {
            return Ok(None);
        }
        let opened = match self.contents.child(index).filter(|_| combiner::uses_child(&self.contents, index)) {
            Some(child) => open(child)?,
            None => Opened::Leaf(Layout::default()),
        };
        self.contents.release(index);
        Ok(Some(opened))
    }

    fn finish(&self) -> Result<Layout, DatatypeError> {
        let layout = combiner::combine(&self.contents, &self.children)?.resized(self.bounds.0, self.bounds.1)?;
        if layout.size() != self.size {
            return Err(DatatypeError::Size { host: self.size, decoded: layout.size() });
        }
        Ok(layout)
    }
}
