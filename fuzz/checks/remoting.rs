//! Any bytes as a reply from the remoting port, and as the stored messages in one.

use rmqcore::ErrorKind;
use rmqcore::fuzzing::{read_frame, read_stored};

pub fn check_frame(input: &[u8]) {
    let Ok((body, rest)) = read_frame(input) else { return };
    // A reply takes whole frames, and its body is the end of the last.
    let taken = &input[..input.len() - rest.len()];
    assert!(taken.ends_with(&body) && taken.len() >= 8 + body.len());
    assert_eq!(read_frame(taken).unwrap(), (body.clone(), &[][..]));
    assert!(read_frame(&taken[..taken.len() - 1]).is_err());
    check_stored(&body);
}

pub fn check_stored(input: &[u8]) {
    let messages = match read_stored(input) {
        Ok(messages) => messages,
        Err(error) => return assert_eq!(error.kind(), ErrorKind::Server),
    };
    assert!(messages.iter().map(|message| message.body.len()).sum::<usize>() <= input.len());
    for message in &messages {
        let system = message.system_properties.as_ref().unwrap();
        assert!(!system.message_id.is_empty() && !system.born_host.is_empty());
        // The consumer adds one to it.
        assert!((0..i64::MAX).contains(&system.queue_offset()));
        assert!(
            message.body.is_empty()
                || input.windows(message.body.len()).any(|it| it == message.body)
        );
        assert!(
            message.user_properties.iter().all(|(key, value)| !key.is_empty() && !value.is_empty())
        );
    }
    // Records are read independently, and a cut one is never taken for whole.
    assert_eq!(read_stored(&input.repeat(2)).unwrap(), [&messages[..], &messages].concat());
    assert!(input.is_empty() || read_stored(&input[..input.len() - 1]).is_err());
}
