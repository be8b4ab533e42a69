//! Binaries that change between their run and their naming.

use super::*;

case!(a_binary_deleted_or_replaced_before_the_recording_keeps_its_names, Host, Root, Tool("cc"));
fn a_binary_deleted_or_replaced_before_the_recording_keeps_its_names() {
    for change in ["rm app".to_owned(), format!("rm app; cp {} app", other_app())] {
        let scratch = with_app(&[]);
        let mut app = Running::start(scratch.command("./app").arg("60000"));
        app.line();
        shell(&scratch, &change);
        assert_lines(&scratch.record(&["-p", &app.pid(), "-d", "0.3"]));
    }
}

case!(a_binary_replaced_during_the_recording_keeps_its_names, Host, Root, Tool("cc"));
fn a_binary_replaced_during_the_recording_keeps_its_names() {
    for change in ["touch app".to_owned(), format!("rm app; cp {} app", other_app())] {
        assert_lines(&with_app(&[]).record(&["--", "sh", "-c", &format!("./app 400; {change}")]));
    }
}

case!(a_binary_overwritten_in_place_never_lends_its_new_names, Host, Root, Tool("cc"));
fn a_binary_overwritten_in_place_never_lends_its_new_names() {
    let scratch = with_app(&[]);
    shell(&scratch, "mkdir copy; cp app copy");
    let profile = scratch.record(&["--", "sh", "-c", &format!("./app 400; cat {} > app", other_app())]);
    assert_leaf(&profile, None);
    assert!(remedy(&profile, "/app").contains("overwritten"));
    scratch.spent(&["symbolize", "--debug-dir", "copy"]).succeeded();
    assert_lines(&scratch.profile(&[]));
}

case!(binaries_with_one_path_and_date_and_no_build_id_keep_their_own_names, Host, Root, Tool("cc"));
fn binaries_with_one_path_and_date_and_no_build_id_keep_their_own_names() {
    const NO_ID: &str = "-Wl,--build-id=none";
    let scratch = with_app(&[NO_ID]);
    shell(&scratch, &format!("cp {} next; touch -d @1 app next", c("named", &[NO_ID, "-DOUTER=impostor"])));
    let profile = scratch.record(&["--", "sh", "-c", "./app 400; mv next app; ./app 400"]);
    for function in ["outer", "impostor"] {
        profile.assert_share(0.3, in_app, |row| row.has(function));
    }
}
