use std::time::Duration;

use slatemill_protocol::WorkerId;
use slatemill_protocol::stream::{Assignment, Epoch, Member, Secret};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::handshake::connect_peers;
use super::network::Tcp;
use crate::messages::{EventBatch, Frame, Message, Round};

#[tokio::test]
async fn a_frame_reads_back_whole_and_a_cut_one_is_an_error() {
    let batches =
        ["one", "", "three"].map(|events| EventBatch { step: 1, group: 2, events: events.into() }).into();
    let round = Message::Round(Round { batches, sent: 7, ..Round::default() });
    let mut wire = Vec::new();
    Frame::Message(round.clone()).write(&mut wire).await.unwrap();
    let read = Frame::read(&mut &wire[..]).await.unwrap();
    assert_eq!(format!("{read:?}"), format!("{:?}", Frame::Message(round)));
    for length in 0..wire.len() {
        assert!(Frame::read(&mut &wire[..length]).await.is_err());
    }
    let huge = Frame::read(&mut &[0, 0, 0, 1, 255, 255, 255, 255][..]).await.unwrap_err();
    assert!(huge.to_string().contains("over the limit"));
}

#[tokio::test]
async fn only_a_caller_with_the_epoch_and_its_secret_joins() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let shards = || Vec::from_iter(Some(0..1));
    let member = |name: &str| Member { name: WorkerId(name.into()), address, threads: 1, shards: shards() };
    let members = vec![member("a"), member("b")];
    let assignment = Assignment {
        epoch: Epoch(2),
        members,
        secret: Secret([7; 16]),
        drain: false,
        clean_up: false,
        purge: false,
        poison: None,
    };
    let stale = Assignment { epoch: Epoch(1), ..assignment.clone() };
    let foreign = Assignment { secret: Secret([8; 16]), ..assignment.clone() };

    let timeout = Duration::from_secs(30);
    let _mute = TcpStream::connect(address).await.unwrap();
    let mut callers = Vec::new();
    for (mark, shown) in (0..).zip([&stale, &foreign, &assignment]) {
        let (_, mut connection) = connect_peers(&Tcp, &listener, shown, 1, timeout).await.unwrap().remove(0);
        connection.write_u8(mark).await.unwrap();
        callers.push(connection);
    }
    let (peer, mut accepted) =
        connect_peers(&Tcp, &listener, &assignment, 0, timeout).await.unwrap().remove(0);
    assert_eq!((peer, accepted.read_u8().await.unwrap()), (1, 2));
}
