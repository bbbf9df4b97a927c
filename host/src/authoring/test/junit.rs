//! Writes test results as JUnit XML, for CI systems.

use super::{FileResult, Status};

pub fn render(files: &[FileResult]) -> String {
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"kreflex\" {}>\n",
        count_attributes(files)
    );
    for file in files {
        let path = escape(&file.path.display().to_string());
        xml += &format!("  <testsuite name=\"{path}\" {}>\n", count_attributes(std::slice::from_ref(file)));
        for case in &file.cases {
            let name = escape(&case.name);
            let line = case.line;
            let time = case.took.as_secs_f64();
            xml += &format!(
                r#"    <testcase name="{name}" classname="{path}" file="{path}" line="{line}" time="{time:.3}""#
            );
            let details = escape(&case.details.plain());
            xml += &match case.status {
                Status::Passed | Status::Updated => "/>\n".to_owned(),
                Status::Failed => format!("><failure message=\"not as expected\">{details}</failure></testcase>\n"),
                Status::Broken => format!("><error message=\"cannot run\">{details}</error></testcase>\n"),
            };
        }
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}

fn count_attributes(files: &[FileResult]) -> String {
    let cases = || files.iter().flat_map(|file| &file.cases);
    let count = |status| cases().filter(|case| case.status == status).count();
    let time: std::time::Duration = cases().map(|case| case.took).sum();
    let tests = cases().count();
    let failures = count(Status::Failed);
    let errors = count(Status::Broken);
    format!(r#"tests="{tests}" failures="{failures}" errors="{errors}" time="{:.3}""#, time.as_secs_f64())
}

fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' => escaped.push_str("&quot;"),
            '\n' => escaped.push(c),
            // XML 1.0 cannot represent most control characters, even as references.
            _ if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') => escaped.extend(c.escape_default()),
            _ => escaped.push(c),
        }
    }
    escaped
}
