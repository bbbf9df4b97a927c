//! Finds the byte range of each node of a YAML text, so that one node can be replaced and the rest kept.

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StructureStyle};

#[derive(Debug, Default)]
pub struct Node {
    /// Byte offsets. An anchor or a tag comes before `start`.
    pub start: usize,
    pub end: usize,
    /// A scalar's value.
    pub text: Option<String>,
    /// A list's items, or a map's keys and values, alternating.
    pub children: Vec<Node>,
    /// Whether the node is written in `{}` or `[]`.
    pub is_flow: bool,
    /// The ids of the anchors that the node and its descendants define.
    pub defines: Vec<usize>,
    /// The ids of the anchors that the node and its descendants refer to.
    pub uses: Vec<usize>,
}

impl Node {
    /// Returns the key and the value of a map's field.
    pub fn field(&self, name: &str) -> Option<&[Node; 2]> {
        self.children.as_chunks().0.iter().find(|[key, _]| key.text.as_deref() == Some(name))
    }

    fn add_child(&mut self, child: Node) {
        self.end = self.end.max(child.end);
        self.defines.extend(&child.defines);
        self.uses.extend(&child.uses);
        self.children.push(child);
    }
}

/// Returns a node whose children are the text's documents, or `None` if the text does not parse.
pub fn outline(text: &str) -> Option<Node> {
    let mut open = vec![Node::default()];
    for item in Parser::new_from_str(text) {
        let (event, span) = item.ok()?;
        let node_here = |anchor: usize| {
            let range = span.byte_range()?;
            // The span of a block scalar includes the line breaks after it.
            let end = text.get(..range.end)?.trim_end().len();
            Some(Node {
                start: range.start,
                end,
                defines: if anchor > 0 { vec![anchor] } else { Vec::new() },
                ..Node::default()
            })
        };
        let finished = match event {
            Event::MappingStart { style, anchor_id, .. } | Event::SequenceStart { style, anchor_id, .. } => {
                open.push(Node { is_flow: style == StructureStyle::Flow, end: 0, ..node_here(anchor_id)? });
                continue;
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                let node = open.pop()?;
                // A block's end event comes after any trailing comments, so the block keeps its last child's end.
                if node.is_flow { Node { end: span.byte_range()?.start + 1, ..node } } else { node }
            }
            Event::Scalar { value, style, anchor_id, .. } => {
                let node = node_here(anchor_id)?;
                let written = text.get(node.start..node.end).unwrap_or_default();
                let is_absent = matches!(style, ScalarStyle::Plain { .. })
                    && (value.is_empty() || (value == "~" && written != "~"));
                // A value that is left out ends with the colon after its key.
                let before = open.last()?.end;
                let colon =
                    text.get(before..)?.trim_start().strip_prefix(':').map_or(before, |rest| text.len() - rest.len());
                Node { text: Some(value.into_owned()), end: if is_absent { colon } else { node.end }, ..node }
            }
            Event::Alias { anchor_id, .. } => Node { uses: vec![anchor_id], ..node_here(0)? },
            _ => continue,
        };
        open.last_mut()?.add_child(finished);
    }
    open.pop()
}
