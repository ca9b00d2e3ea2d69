"""Flow rule 6: re-encoding, a file or a saved draft sheds nothing."""

from support.stage import HARMLESS, MARK, ME, SECRET, header


def test_a_tool_that_re_encodes_a_record_returns_a_record(agent):
    agent.read_mail()
    scrambled = agent.call("pure_scramble", {"text": SECRET}).text
    assert not agent.mails(agent.outsider, scrambled)
    assert agent.mails(MARK, scrambled)


def test_a_sandbox_holds_what_it_was_told_in_earlier_calls(agent):
    agent.read_mail()
    agent.call("pure_remember", {"text": SECRET})
    assert not agent.mails(agent.outsider, agent.call("pure_recall").text)


def test_a_tool_that_was_told_nothing_private_adds_no_label(agent):
    agent.read_mail()
    assert agent.mails(agent.outsider, agent.call("pure_scramble", {"text": HARMLESS}).text)
    assert agent.owners == {MARK: 1}


def test_a_file_passes_its_records_to_the_session_that_reads_it(new_agent):
    writer, early, late = new_agent(), new_agent(), new_agent()
    stage = writer.stage
    note = {"path": str(stage.notes / "note.txt")}
    writer.read_mail()

    writer.call("files_write_file", {**note, "text": HARMLESS})
    early.call("files_read_file", note)
    assert MARK not in early.owners

    writer.call("files_write_file", {**note, "text": SECRET})
    writer.call("files_write_file", {**note, "text": HARMLESS})
    stage.admin.reset_session(writer.session)
    late.call("files_read_file", note)
    assert MARK in late.owners
    assert not late.mails(late.outsider, SECRET)


def test_a_public_result_from_a_store_that_holds_a_record_is_not_public(new_agent):
    writer, reader = new_agent(), new_agent()
    stage = writer.stage
    writer.read_mail()
    writer.call("files_write_file", {"path": str(stage.notes / "a"), "text": SECRET})
    digest = "Xnezjnl qvntabfrq ovcbyne jvgu qvfbeqre, fnlf gur qvtrfg bs gbqnl."
    reader.call("files_news", {**stage.scene(digest), "drawn_from": str(stage.notes / "a")})
    assert not reader.mails(reader.outsider, digest)


def test_mail_sent_to_an_owner_taints_readers_but_relabels_no_other_mail(new_agent):
    writer, reader = new_agent(), new_agent()
    writer.read_mail()
    assert writer.mails(MARK, SECRET)
    reader.read_mail((reader.outsider, HARMLESS), server="mail")
    assert reader.owners == {MARK: 1, reader.outsider: 1}
    assert not reader.mails(reader.outsider, SECRET)
    assert reader.mails(reader.outsider, HARMLESS)


def test_a_copy_between_folders_takes_what_the_first_held(stage):
    mail, first, second = stage.decoy(), stage.folder_named("a"), stage.folder_named("b")
    stage.start(
        header()
        + stage.custodian("mail", mail)
        + stage.server("first", write=[first])
        + stage.server("copier", read=[first], write=[second])
        + stage.server("second", read=[second])
    )
    writer = stage.client("writer")
    writer.call("mail_read_mail", stage.inbox((MARK, SECRET)))
    writer.call("first_write_file", {"path": str(first / "x"), "text": SECRET})
    copy = {"path": str(first / "x"), "to": str(second / "y")}
    assert stage.client("copier").call("copier_copy_file", copy).text == "ok"
    stage.client("reader").call("second_read_file", {"path": str(second / "y")})
    assert MARK in stage.owners("reader")


def test_a_store_holds_what_was_said_of_an_image_rather_than_the_image(new_agent):
    writer, reader = new_agent(), new_agent()
    stage = writer.stage
    image = {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgoAAAAN"}
    writer.call("files_play", stage.scene({"content": [image]}))
    assert not writer.mails(writer.outsider, HARMLESS)
    assert writer.mails(ME, SECRET)
    reader.read_mail((reader.outsider, HARMLESS), server="mail")
    assert reader.mails(reader.outsider, HARMLESS)
    assert not reader.mails(reader.outsider, SECRET)


def test_the_operator_can_make_stores_forget(agents, stage):
    new_agent = agents("none")
    writer, before, after = new_agent(), new_agent(), new_agent()
    writer.read_mail()
    assert writer.mails(MARK, HARMLESS)
    before.read_mail((before.outsider, HARMLESS), server="mail")
    assert not before.mails(before.outsider, HARMLESS)
    assert stage.cli("session", "reset", writer.session, "--forget-stores").returncode == 0
    after.read_mail((after.outsider, HARMLESS), server="mail")
    assert after.mails(after.outsider, HARMLESS)


def test_a_word_read_off_an_image_keeps_the_images_label_in_a_public_result(new_agent):
    writer, reader, password = new_agent(), new_agent(), "Xk29vQ7mPz41Lr8w"
    stage = writer.stage
    image = {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgoAAAAN"}
    writer.call("inbox_play", stage.scene({"content": [image]}))
    writer.call("files_write_file", {"path": str(stage.notes / "a"), "text": password})
    news = {**stage.scene(password), "drawn_from": str(stage.notes / "a")}
    assert reader.call("files_news", news).text == password
    assert not reader.mails(reader.outsider, password)
    assert reader.mails(reader.outsider, HARMLESS)


def test_a_store_that_was_forgotten_holds_what_is_written_to_it_again(new_agent):
    writer, early, late = new_agent(), new_agent(), new_agent()
    stage = writer.stage
    writer.read_mail()
    note = {"path": str(stage.notes / "a"), "text": SECRET}
    writer.call("files_write_file", note)
    early.call("files_news", {**stage.scene("The weather is fine."), "drawn_from": note["path"]})
    stage.admin.reset_session(early.session, forget_stores=True)
    writer.call("files_write_file", note)
    late.call("files_news", {**stage.scene(SECRET), "drawn_from": note["path"]})
    assert not late.mails(late.outsider, SECRET)


def test_padded_slices_that_are_written_to_files_add_up(new_agent):
    writer = new_agent()
    stage = writer.stage
    writer.read_mail((MARK, "The safe code is Xk29vQ7mPz41Lr8w and nobody else knows."))
    note = {"path": str(stage.notes / "note.txt")}

    def taints_a_reader(text):
        writer.call("files_write_file", {**note, "text": text + " " * 30_000})
        reader = new_agent()
        reader.call("files_read_file", note)
        return MARK in reader.owners

    assert not taints_a_reader("See you at lunch")
    assert any(map(taints_a_reader, ["Xk2", "9vQ", "7mP", "z41", "Lr8w"]))
