//! Where each node of a YAML text begins and ends.

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StructureStyle};

#[derive(Debug, Default)]
pub struct Node {
    /// Byte offsets. An anchor or a tag stands before `start`.
    pub start: usize,
    pub end: usize,
    /// A scalar's value.
    pub text: Option<String>,
    /// A list's items, or a map's keys and values in turn.
    pub children: Vec<Node>,
    pub is_flow: bool,
    /// The ids of the anchors that it and its descendants define, and of those that they refer to.
    pub defines: Vec<usize>,
    pub uses: Vec<usize>,
}

impl Node {
    /// The key and the value of a map's field.
    pub fn field(&self, name: &str) -> Option<&[Node; 2]> {
        self.children.as_chunks().0.iter().find(|[key, _]| key.text.as_deref() == Some(name))
    }

    fn adopt(&mut self, child: Node) {
        self.end = self.end.max(child.end);
        self.defines.extend(&child.defines);
        self.uses.extend(&child.uses);
        self.children.push(child);
    }
}

/// A node whose children are the text's documents.
pub fn outline(text: &str) -> Option<Node> {
    let mut open = vec![Node::default()];
    for item in Parser::new_from_str(text) {
        let (event, span) = item.ok()?;
        let at = |anchor: usize| {
            let range = span.byte_range()?;
            // The span of a block scalar takes in the line breaks after it.
            let end = text.get(..range.end)?.trim_end().len();
            Some(Node {
                start: range.start,
                end,
                defines: Vec::from_iter((anchor > 0).then_some(anchor)),
                ..Node::default()
            })
        };
        let finished = match event {
            Event::MappingStart { style, anchor_id, .. } | Event::SequenceStart { style, anchor_id, .. } => {
                open.push(Node { is_flow: style == StructureStyle::Flow, end: 0, ..at(anchor_id)? });
                continue;
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                let node = open.pop()?;
                // A block ends only where the next thing starts, which is after any comments.
                if node.is_flow { Node { end: span.byte_range()?.start + 1, ..node } } else { node }
            }
            Event::Scalar { value, style, anchor_id, .. } => {
                let node = at(anchor_id)?;
                let written = text.get(node.start..node.end).unwrap_or_default();
                let is_absent = matches!(style, ScalarStyle::Plain { .. })
                    && (value.is_empty() || (value == "~" && written != "~"));
                // A value that is left out ends with the colon after its key.
                let before = open.last()?.end;
                let colon =
                    text.get(before..)?.trim_start().strip_prefix(':').map_or(before, |rest| text.len() - rest.len());
                Node { text: Some(value.into_owned()), end: if is_absent { colon } else { node.end }, ..node }
            }
            Event::Alias { anchor_id, .. } => Node { uses: vec![anchor_id], ..at(0)? },
            _ => continue,
        };
        open.last_mut()?.adopt(finished);
    }
    open.pop()
}
