use super::*;

const NAMES: Names = Names {
    runtime: "ruby",
    functions: ["Object#light", "Shop::Cart#total", "block in Shop::Cart.größe"],
    callers: ["block (2 levels) in <main>", "Shop::Cart.größe"],
};

fn ruby() -> String {
    interpreters("SPENT_TEST_RUBY", &["ruby"]).remove(0)
}

const HAS_YJIT: fn() -> Option<String> = || {
    let version = Command::new(interpreters("SPENT_TEST_RUBY", &["ruby"]).first()?).args(["--yjit", "-v"]).output();
    (!version.is_ok_and(|ran| String::from_utf8_lossy(&ran.stdout).contains("+YJIT")))
        .then(|| "Ruby has no YJIT".into())
};

case!(methods_have_their_shares_and_lines, Host, Root, Alone, Tool("ruby"));
fn methods_have_their_shares_and_lines() {
    assert_shares(&[&ruby(), &script("shares.rb")], &NAMES, false);
}

case!(methods_that_yjit_compiled_have_their_shares, Host, Root, Alone, Tool("ruby"), Check(HAS_YJIT));
fn methods_that_yjit_compiled_have_their_shares() {
    let profile = assert_shares(&[&ruby(), "--yjit", "--yjit-call-threshold=1", &script("shares.rb")], &NAMES, true);
    profile.assert_share(0.9, |row| row.has("Object#light"), |row| row.has("[compiled ruby]"));
}

case!(a_wait_for_the_gvl_is_charged_to_its_holder, Both, Root, Tool("ruby"));
fn a_wait_for_the_gvl_is_charged_to_its_holder() {
    let functions = ["Object#wake_often", "Object#hog"];
    assert_global_lock_is_charged_to_the_spinner(&[&ruby(), &script("kinds.rb"), "gil"], functions);
}

case!(a_wait_for_a_queue_is_not_one_for_the_gvl, Host, Root, Tool("ruby"));
fn a_wait_for_a_queue_is_not_one_for_the_gvl() {
    let profile = record_script(&Scratch::new(), &["--off-cpu"], &[&ruby(), &script("kinds.rb"), "queue"]);
    let is_taking = |row: &Row| row.state == "blocked" && row.has("Object#take");
    profile.assert_share(0.8, is_taking, |row| row.object.as_deref() != Some("GIL"));
}

case!(a_stuck_thread_has_its_ruby_frames, Host, Root, Tool("ruby"));
fn a_stuck_thread_has_its_ruby_frames() {
    assert_stuck_thread_has_its_frames(&[&ruby(), &script("kinds.rb"), "stuck"], "Store#lock_twice");
}
