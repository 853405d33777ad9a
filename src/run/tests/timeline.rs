use crate::run::timeline::{Hold, MAX_PREFETCH_STEPS, MAX_SWITCHES, Timeline};

#[test]
fn an_edit_lands_soon_once_all_ranks_have_gone_back() {
    let mut timeline = Timeline::<()>::new(2);
    for rank in 0..2 {
        timeline.join(rank, None, 1, None);
        timeline.place(rank, 0);
        timeline.mark_started(rank, 900);
    }
    timeline.place(0, 5);
    assert_eq!(timeline.first_unstarted_step(), Ok(901));
    timeline.place(1, 5);
    assert_eq!(timeline.first_unstarted_step(), Ok(5));

    // Rank 0 is a lap ahead: rank 1 must still get steps 5 to 50 as rank 0 got them.
    timeline.place(0, 5);
    timeline.mark_started(0, 50);
    timeline.place(1, 5);
    timeline.place(0, 10);
    assert_eq!(timeline.first_unstarted_step(), Ok(51));
}

#[test]
fn an_edit_waits_for_replicas_that_may_be_on_other_daemons() {
    let mut timeline = Timeline::<()>::new(2);
    let join = |timeline: &mut Timeline<()>, loader: &str| {
        let seat = timeline.free_seat(0..2, Some(loader))?;
        timeline.join(seat, Some(loader.to_owned()), 1, None);
        Some(seat)
    };
    assert_eq!(join(&mut timeline, "first"), Some(0));
    assert_eq!(join(&mut timeline, "first"), None, "it has overtaken its own lost connection");
    timeline.leave(0);
    assert_eq!(join(&mut timeline, "successor"), Some(0));
    assert_eq!(timeline.first_unstarted_step(), Err(Hold::Incomplete { joined: 1, all: 2 }));
    assert_eq!([join(&mut timeline, "second"), join(&mut timeline, "third")], [Some(1), None]);
    assert_eq!(timeline.first_unstarted_step(), Ok(0));
}

#[test]
fn old_versions_are_forgotten_but_not_while_a_rank_needs_them() {
    let mut timeline = Timeline::new(2);
    (0..2).for_each(|rank| timeline.join(rank, None, 1, None));
    let last = MAX_SWITCHES as u64;
    (0..last).for_each(|step| timeline.switch(step, step));
    timeline.place(0, 1000);
    timeline.place(1, MAX_PREFETCH_STEPS);
    assert_eq!(timeline.check_room(1000), Err(Hold::Lagging));
    timeline.mark_started(1, MAX_PREFETCH_STEPS);
    assert_eq!(timeline.check_room(1000), Ok(()));
    timeline.switch(1000, last);
    assert_eq!([0, 1, 1000].map(|step| timeline.version_at(step).copied()), [None, Some(1), Some(last)]);
}
