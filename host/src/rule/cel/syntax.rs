//! Parses CEL source, and finds where an expression ends in a template.

use cel::common::ast::IdedExpr;
use cel::parser::PrattParser;

use super::compile_error;
use crate::rule::RuleError;
use crate::util::{panics, text};

const MAX_SOURCE_BYTES: usize = 16 * 1024;
/// The parser and its tree's destructor recurse, so these keep them well within a thread's stack.
const MAX_BRACKET_DEPTH: usize = 40;
const MAX_OPERATORS: usize = 1000;

pub(super) fn parse(source: &str) -> Result<IdedExpr, RuleError> {
    const UNPARSABLE: &str = "it cannot be parsed";
    if source.len() > MAX_SOURCE_BYTES {
        return Err(compile_error(format!("a CEL expression may be {MAX_SOURCE_BYTES} bytes long at most")));
    }
    check_nesting(source)?;
    let parser = PrattParser::new().enable_optional_syntax(true).enable_ident_escape_syntax(true);
    let parsed = panics::contain(|| parser.parse(source)).map_err(|_| compile_error(UNPARSABLE))?;
    parsed.map_err(|errors| match errors.errors.first() {
        Some(first) => compile_error(format!("column {}: {}", first.pos.1, text::clip(&first.msg, 120))),
        None => compile_error(UNPARSABLE),
    })
}

fn check_nesting(source: &str) -> Result<(), RuleError> {
    let mut depth = 0usize;
    let mut operators = 0;
    for (_, c) in code_characters(source) {
        match c {
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if "+-*/%.?<>=!([".contains(c) {
            operators += 1;
        }
        if depth > MAX_BRACKET_DEPTH || operators > MAX_OPERATORS {
            return Err(too_deep());
        }
    }
    Ok(())
}

pub(super) fn too_deep() -> RuleError {
    compile_error("it is too long or too deeply nested").with_hint("split it into several, or use a plugin")
}

/// Returns the offset of the `}` that ends an expression. `source` starts just after the `${`.
pub(super) fn closing_brace(source: &str) -> Option<usize> {
    let mut depth = 0usize;
    for (offset, c) in code_characters(source) {
        match c {
            '{' => depth += 1,
            '}' if depth == 0 => return Some(offset),
            '}' => depth -= 1,
            _ => {}
        }
    }
    None
}

/// Returns the characters outside string literals and comments, with their byte offsets.
pub(super) fn code_characters(source: &str) -> impl Iterator<Item = (usize, char)> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        loop {
            let rest = &source[offset..];
            let c = rest.chars().next()?;
            if rest.starts_with("//") {
                offset += rest.find('\n')?;
            } else if let Some(quote) = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|q| rest.starts_with(q)) {
                let raw = source[..offset].ends_with(['r', 'R']);
                offset += quote.len();
                while !source[offset..].starts_with(quote) {
                    let mut characters = source[offset..].chars();
                    let next = characters.next()?;
                    offset += next.len_utf8();
                    if next == '\\' && !raw {
                        offset += characters.next()?.len_utf8();
                    }
                }
                offset += quote.len();
            } else {
                offset += c.len_utf8();
                return Some((offset - c.len_utf8(), c));
            }
        }
    })
}
