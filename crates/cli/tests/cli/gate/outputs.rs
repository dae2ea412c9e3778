//! What `check` prints, in each format.

use super::{built, figures, write};

const BUDGET: &str =
    "[[budget]]\nheap.peak = '20 KiB'\nheap.leaked = 0\nheap.allocations = 100\ngpu.peak = '1 GiB'
[leaks]\nsuppress = ['forget']";

#[test]
fn each_format_has_the_limit_the_figure_the_excess_and_the_owners() {
    let scratch = figures("");
    write(&scratch, "memline.toml", BUDGET);
    let shown = |format| {
        scratch.sh(&format!("memline check profile --format {format} | sed -E 's/pid [0-9]+/pid N/'")).stdout
    };
    insta::assert_snapshot!(["text", "markdown", "junit"].map(shown).join("\n"));
}

#[test]
fn many_failures_fit_one_screen_and_a_pipe_gets_them_all() {
    let scratch = figures("");
    write(&scratch, "memline.toml", &"[[budget]]\nheap.peak = 1\nheap.leaked = 9\ngpu.peak = 1\n".repeat(30));
    let piped = scratch.sh("memline check profile").stdout;
    assert_eq!(piped.lines().filter(|line| *line == "over budget     heap.peak").count(), 30, "{piped}");
    let on_terminal =
        "NO_COLOR=1 script -qec 'stty rows 40 cols 100; memline check profile' /dev/null | tr -d '\\r'";
    let text = scratch.sh(on_terminal).stdout;
    assert!(text.lines().count() <= 40 && text.lines().all(|line| line.chars().count() <= 100), "{text}");
    assert!(
        text.contains("load  figures.c:14") && text.ends_with("30 of 90 limits exceeded, 30 unknown\n"),
        "{text}"
    );
}

#[test]
fn names_and_labels_stay_text() {
    let scratch = built("g++", "odd_names.cpp");
    scratch.profile("./program '<&>'").succeeded();
    write(&scratch, "memline.toml", "[[budget]]\nregion = '<b>*'\nheap.allocations = 0");
    let label = r#"<b>&"`|@all\u{1b}]]>\n# x"#;
    let read = "import sys, xml.etree.ElementTree as xml
failure = xml.parse(sys.stdin).find('.//failure'); print(failure.get('message'), failure.text)";
    write(&scratch, "read.py", read);
    let junit =
        scratch.sh("memline check profile --format junit | /usr/bin/python3 read.py").succeeded().stdout;
    assert!(junit.contains(label) && junit.contains("Mask<int>::operator|"), "{junit}");

    let html = scratch
        .sh("memline check profile --format markdown | cmark-gfm --unsafe -e table -e autolink")
        .succeeded()
        .stdout;
    let as_html =
        label.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    assert!(
        html.contains(&as_html) && html.contains("<td><code>Mask&lt;int&gt;::operator|</code>"),
        "{html}"
    );
    assert!(
        !html.contains("<b>")
            && !html.contains("<h1>")
            && !scratch.sh("memline check profile").stdout.contains('\x1b')
    );
}
