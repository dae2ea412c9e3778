//! What keeps a profile from giving credentials away.

use serde_json::json;

use crate::support::Scratch;

/// Everything in the files below `folder`, unpacked. Only the start of a live file is ever written.
fn contents(scratch: &Scratch, folder: &str) -> String {
    let files = scratch.sh(&format!("find {folder} -type f")).succeeded().stdout;
    let unpacked = |file| {
        let bytes = std::fs::read(scratch.path(file)).unwrap();
        bytes.get(16..).and_then(|packed| zstd::decode_all(packed).ok()).unwrap_or(bytes)
    };
    String::from_utf8_lossy(&files.lines().flat_map(unpacked).collect::<Vec<_>>()).into_owned()
}

#[test]
fn a_credential_in_the_arguments_reaches_the_program_and_no_file() {
    for rank in ["", "MEMLINE_RANK=0 MEMLINE_RANKS=1"] {
        let scratch = Scratch::new();
        // The script waits for a checkpoint, and copies the profile and the start of each live file.
        let script = r#"echo "$@"; (env API_TOKEN="$2" true); until [ -e profile/*.names ]; do :; done
            cp -rP profile copies 2> /dev/null; for file in "$MEMLINE_LIVE"/*; do head -c 1M "$file"; done > copies/live 2> /dev/null; true"#;
        std::fs::write(scratch.path("script"), script).unwrap();
        let arguments = "--password hunter2 https://me:hunter3@localhost/ --max-tokens 100";
        let ran =
            scratch.sh(&format!("{rank} memline run --checkpoint 20ms -o profile -- sh script {arguments}"));
        assert_eq!(ran.succeeded().stdout.trim(), arguments);

        let masked =
            ["sh", "script", "--password", "***", "https://me:***@localhost/", "--max-tokens", "100"];
        assert_eq!(scratch.report().processes()[0]["command"], json!(masked));
        for folder in ["profile", "copies", "copies/live"] {
            let stored = contents(&scratch, folder);
            assert!(stored.contains("--max-tokens") && !stored.contains("hunter"), "{folder}");
        }
    }
}

#[test]
fn a_profile_ignores_itself_in_git_however_it_was_made() {
    let scratch = Scratch::new();
    let script = "git init -q .; memline run true; for again in 1 2; do
            memline run --overwrite -o alone true; MEMLINE_RANK=0 MEMLINE_RANKS=1 memline run --overwrite -o job true
        done
        memline run -o removed rm -r removed; ls | wc -l; git status --porcelain -- . ':!memline-*'";
    assert_eq!(scratch.sh(&format!("set -e; export TMPDIR=/tmp; {script}")).succeeded().stdout, "4\n");
}

#[test]
fn a_run_that_never_began_leaves_no_folder_and_a_users_own_rules_stay() {
    let scratch = Scratch::new();
    scratch.sh("echo '#!/missing' > bad; chmod +x bad; memline run -o profile ./bad").said(127, "cannot run");
    assert!(!scratch.path("profile").exists());
    let script = "mkdir profile; echo mine > profile/.gitignore; memline run --overwrite -o profile ./bad
        memline run --overwrite -o profile true && cat profile/.gitignore";
    assert_eq!(scratch.sh(script).succeeded().stdout, "mine\n");
}
