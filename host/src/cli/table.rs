//! Prints tables. Cells are escaped, so that text from objects cannot send control codes to the terminal.

use textwrap::core::display_width;
use textwrap::{Options, WordSplitter};

use crate::util::{output, text};

const DEFAULT_WIDTH: usize = 120;
const MIN_WIDTH: usize = 40;
const GAP: usize = 2;
/// With less room than this, the last column goes below its row.
const MIN_LAST_WIDTH: usize = 72;

/// Prints each row on one line, however long.
pub fn print_table<const N: usize>(header: [&str; N], rows: &[[String; N]]) {
    let one_line = |row: &[String; N]| row.each_ref().map(|cell| text::one_line(cell).into_owned());
    layout(header, &Vec::from_iter(rows.iter().map(one_line)), usize::MAX).iter().for_each(output::print);
}

/// Wraps the cells to the terminal's width. The last cell of a row may have several lines.
pub fn print_wrapped<const N: usize>(header: [&str; N], rows: &[[String; N]]) {
    let from_variable = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let of_terminal = rustix::termios::tcgetwinsize(std::io::stdout()).ok().map(|size| usize::from(size.ws_col));
    let width = from_variable.or(of_terminal).filter(|width| *width > 0).unwrap_or(DEFAULT_WIDTH);
    layout(header, rows, width.max(MIN_WIDTH)).iter().for_each(output::print);
}

fn layout<const N: usize>(header: [&str; N], rows: &[[String; N]], width: usize) -> Vec<String> {
    let header = [header.map(str::to_owned)];
    let rows = || header.iter().chain(rows);
    let widest = |column: usize| rows().map(|row| display_width(&text::one_line(&row[column]))).max().unwrap_or(0);
    let mut widths: Vec<_> = (0..N - 1).map(widest).collect();
    let used = |widths: &[usize]| widths.iter().sum::<usize>() + GAP * widths.len();
    while used(&widths) - GAP > width
        && let Some(widest) = widths.iter_mut().max()
    {
        *widest -= 1;
    }
    let room = width.saturating_sub(used(&widths));
    let is_below = room < MIN_LAST_WIDTH.min(widest(N - 1));
    let mut lines = Vec::new();
    for (index, row) in rows().enumerate() {
        let mut cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| wrap(cell, *width, "")).collect();
        let last = |width| row[N - 1].split_terminator('\n').flat_map(move |line| wrap(line, width, "  "));
        if !is_below {
            cells.push(last(room).collect());
        }
        for at in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
            let mut line = String::new();
            for (cell, width) in cells.iter().zip(widths.iter().chain([&0])) {
                let part = cell.get(at).map_or("", String::as_str);
                line.extend([part, &" ".repeat(width.saturating_sub(display_width(part)) + GAP)]);
            }
            lines.push(line.trim_end().to_owned());
        }
        if is_below && index > 0 {
            lines.extend(last(width - 4).map(|line| format!("    {line}")));
        }
    }
    lines
}

fn wrap(cell: &str, width: usize, indent: &str) -> Vec<String> {
    let options = Options::new(width).subsequent_indent(indent).word_splitter(WordSplitter::NoHyphenation);
    let cell = text::one_line(cell);
    if display_width(&cell) <= width {
        return vec![cell.into_owned()];
    }
    textwrap::wrap(&cell, options).into_iter().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_line_is_too_wide_and_no_text_is_lost() {
        let row = ["a\u{1b}[2J".to_owned(), "界".repeat(70), format!("{}\nend", "word ".repeat(30))];
        for width in MIN_WIDTH..260 {
            let lines = layout(["A", "B", "C"], std::slice::from_ref(&row), width);
            assert!(
                lines.iter().all(|line| display_width(line) <= width && !line.contains(char::is_control)),
                "{lines:#?}"
            );
            let all = lines.concat();
            assert_eq!(
                (all.matches('界').count(), all.matches("word").count(), all.matches("end").count()),
                (70, 30, 1)
            );
        }
    }

    #[test]
    fn the_last_column_goes_below_where_it_has_no_room() {
        let rows = [["x".repeat(30), "first\nand a second line".to_owned()]];
        assert_eq!(layout(["A", "B"], &rows, 40), ["A", &rows[0][0], "    first", "    and a second line"]);
        assert_eq!(layout(["A", "B"], &rows, 80)[1], format!("{}  first", rows[0][0]));
    }
}
