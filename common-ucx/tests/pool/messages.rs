use crate::harness::*;
use common_ucx::*;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

const SIZES: [usize; 10] = [0, 1, 8, 100, 2049, 8000, 9000, 65_280, 70_000, 1 << 20];

#[test]
fn every_size_and_form_arrives_whole() {
    on_each_transport(|| {
        let pair = Pair::new();
        for (len, header_len) in SIZES.into_iter().flat_map(|len| [(len, 0), (len, 3), (len, MAX_HEADER_BYTES)]) {
            let (header, data) = (pattern(header_len, 1), pattern(len, 2));
            pair.peer.send(COLLECT, &header, &data).unwrap();
            pair.peer.send_owned(COLLECT, &header, data.clone()).unwrap();
            // SAFETY: `data` outlives the delivery.
            unsafe { pair.peer.send_borrowed(COLLECT, &header, data.as_ptr(), len) }.unwrap();
            assert!(pair.receive(3) == vec![(header, data); 3], "{len} bytes after {header_len}");
        }
    });
}

#[test]
fn header_and_data_may_be_reused_while_the_send_is_queued() {
    on_each_transport(|| {
        let pair = Pair::new();
        pair.peer.send(COLLECT, &[], &[]).unwrap();
        pair.receive(1);
        let (mut header, mut data) = ([0; 16], vec![0; 50_000]);
        for round in 0..=255 {
            header.fill(round);
            data.fill(round);
            pair.peer.send(COLLECT, &header, &data).unwrap();
        }
        assert!(pair.origin.sends_in_flight() > 0);
        let mut received = pair.receive(256);
        received.sort();
        assert!(received.into_iter().eq((0..=255).map(|round| (vec![round; 16], vec![round; 50_000]))));
        assert!(pair.origin.buffer().capacity() >= 50_000, "the copies are recycled");
    });
}

#[test]
fn a_handler_may_send_but_neither_progress_nor_wait() {
    on_each_transport(|| {
        let pool = Pool::new(Config::tuned()).unwrap();
        let (inbox, remote) = (collect(&pool), Arc::new(OnceLock::<RemoteMemory>::new()));
        let (inner, own) = (pool.clone(), remote.clone());
        let handler = move |header: &[u8], data: &[u8]| {
            let own = own.get().unwrap();
            assert_eq!(inner.progress(), 0);
            assert_eq!(own.put(&[1], own.address(), &mut || ()), Err(Error::WaitInCallback));
            own.peer().send(COLLECT, data, header).unwrap();
        };
        pool.set_handler(u16::MAX, handler).unwrap();
        let (own, memory) = (connect(&pool, 0, &pool), map_zeroed(&pool, 8));
        remote.get_or_init(|| RemoteMemory::new(own.clone(), memory.packed_key()).unwrap());
        own.send(u16::MAX, b"header", b"data").unwrap();
        assert_eq!(*inbox.lock().unwrap(), [(b"data".to_vec(), b"header".to_vec())], "`self` delivers within the send");
        assert_eq!(pool.panic_count(), 0);
        pool.shutdown();
        assert_eq!(Arc::strong_count(&pool), 1, "shutdown drops the handlers");
    });
}

#[test]
fn a_panic_in_a_handler_stops_there() {
    on_each_transport(|| {
        let (origin, target) = (Pool::new(Config::tuned()).unwrap(), Pool::new(Config::tuned()).unwrap());
        let served = Arc::new(AtomicUsize::new(0));
        let count = served.clone();
        target.set_handler(0, move |_, _| assert_ne!(count.fetch_add(1, SeqCst), 0)).unwrap();
        let peer = connect(&origin, 1, &target);
        (0..2).for_each(|_| peer.send(0, &[], &[]).unwrap());
        until(|| origin.progress() + target.progress() == 0 && served.load(SeqCst) == 2);
        assert_eq!(target.panic_count(), 1);
    });
}

#[test]
fn long_headers_and_late_or_second_handlers_are_refused() {
    on_each_transport(|| {
        let pair = Pair::new();
        assert!(matches!(pair.peer.send(COLLECT, &[0; MAX_HEADER_BYTES + 1], &[]), Err(Error::Invalid(_))));
        assert!(matches!(pair.target.set_handler(1, |_, _| ()), Err(Error::Invalid(_))));
        pair.origin.set_handler(1, |_, _| ()).unwrap();
        assert!(matches!(pair.origin.set_handler(1, |_, _| ()), Err(Error::Invalid(_))));
        assert_eq!(pair.peer.failure(), None);
    });
}

#[test]
fn workers_endpoints_and_addresses_come_on_first_use() {
    on_each_transport(|| {
        let (pair, lookups) = (Pair::new(), Arc::new(AtomicUsize::new(0)));
        let (address, count) = (pair.target.address().unwrap().to_vec(), lookups.clone());
        let lookup: Lookup = Arc::new(move |id| {
            count.fetch_add(1, SeqCst);
            if id == 2 { Ok(address.clone()) } else { Err(Error::Other("unknown".into())) }
        });
        let peers: Vec<_> = (2..1000).map(|id| pair.origin.peer(id, Address::Lookup(lookup.clone()), false)).collect();
        assert_eq!(pair.origin.progress(), 0);
        assert_eq!(peers[0].flush().poll(), Ok(true));
        assert_eq!((pair.origin.worker_count(), pair.origin.endpoint_count(), lookups.load(SeqCst)), (0, 0, 0));

        peers[0].send(COLLECT, &[], &[]).unwrap();
        pair.origin.peer(2, Address::Later, false).send(COLLECT, &[], &[]).unwrap();
        pair.receive(2);
        assert_eq!((pair.origin.worker_count(), pair.origin.endpoint_count(), lookups.load(SeqCst)), (1, 1, 1));
        assert_eq!(peers[1].send(COLLECT, &[], &[]), Err(Error::NoAddress { peer: 3, reason: "unknown".into() }));
    });
}

#[test]
fn a_rendezvous_message_from_plain_ucx_fails_at_its_sender() {
    use ffi_headers::ucx::*;
    use std::ptr::{null, null_mut};
    isolated(&[SHM], || {
        let (pair, data) = (Pair::new(), vec![0u8; 1 << 20]);
        let (mut context, mut worker, mut endpoint) = (null_mut(), null_mut(), null_mut());
        let (field_mask, features) = (UCP_PARAM_FIELD_FEATURES.into(), UCP_FEATURE_AM.into());
        let wanted = ucp_params_t { field_mask, features, ..Default::default() };
        // A pool's address begins with UCX's own.
        let (field_mask, address) = (UCP_EP_PARAM_FIELD_REMOTE_ADDRESS.into(), pair.target.address().unwrap());
        let target = ucp_ep_params_t { field_mask, address: address.as_ptr().cast(), ..Default::default() };
        let (op_attr_mask, flags) = (UCP_OP_ATTR_FIELD_FLAGS, UCP_AM_SEND_FLAG_RNDV);
        let rendezvous = ucp_request_param_t { op_attr_mask, flags, ..Default::default() };
        // SAFETY: valid parameters; the handles are never released, and `data` outlives the send.
        unsafe {
            assert_eq!(ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &wanted, null(), &mut context), UCS_OK);
            assert_eq!(ucp_worker_create(context, &Default::default(), &mut worker), UCS_OK);
            assert_eq!(ucp_ep_create(worker, &target, &mut endpoint), UCS_OK);
            let send =
                ucp_am_send_nbx(endpoint, COLLECT.into(), null(), 0, data.as_ptr().cast(), data.len(), &rendezvous);
            pair.until(|| ucp_worker_progress(worker) == 0 && ucp_request_check_status(send) != UCS_INPROGRESS);
            assert_eq!(ucp_request_check_status(send), UCS_ERR_UNSUPPORTED);
        }
        assert!(pair.inbox.lock().unwrap().is_empty());
    });
}

#[test]
fn a_damaged_address_is_refused() {
    on_each_transport(|| {
        let pair = Pair::new();
        let address = pair.target.address().unwrap();
        for (id, damaged) in (2..).zip([&address[..0], &[0; 64], &address[1..], &[address, &[0]].concat()[..]]) {
            let sent = pair.origin.peer(id, Address::Known(damaged), false).send(COLLECT, &[], &[]);
            assert!(matches!(sent, Err(Error::NoAddress { .. })), "{sent:?}");
        }
    });
}

#[test]
fn an_exchange_gives_every_peer_its_address() {
    on_each_transport(|| {
        let pair = Pair::new();
        let own_inbox = collect(&pair.origin);
        let peers = [10, 11].map(|id| pair.origin.peer(id, Address::Later, false));
        assert!(matches!(peers[1].send(COLLECT, &[], &[]), Err(Error::NoAddress { peer: 11, .. })));
        assert!(matches!(pair.origin.exchange(&peers, |own| Ok(vec![own.into()])), Err(Error::Invalid(_))));
        assert!(!peers[0].has_address());
        pair.origin.exchange(&peers, |own| Ok(vec![own.into(), pair.target.address()?.into()])).unwrap();
        peers.iter().for_each(|peer| peer.send(COLLECT, &[peer.id() as u8], &[]).unwrap());
        assert_eq!(pair.receive(1)[0].0, [11]);
        assert_eq!(own_inbox.lock().unwrap()[0].0, [10]);
    });
}

/// The origin connects before it sends, so that its messages are the first that the target hears of it.
#[test]
fn a_handler_may_open_the_endpoint_back_while_more_messages_wait() {
    isolated(&[TCP], || {
        let (origin, target) = (Pool::new(Config::tuned()).unwrap(), Pool::new(Config::tuned()).unwrap());
        let answers = collect(&origin);
        let back = connect(&target, 0, &origin);
        target.set_handler(COLLECT, move |header, data| back.send(COLLECT, header, data).unwrap()).unwrap();
        let peer = connect(&origin, 1, &target);
        peer.capabilities().unwrap();
        for _ in 0..100 {
            _ = (origin.progress(), target.progress());
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
        (0..8).for_each(|number| peer.send(COLLECT, &[number], &[number; 100]).unwrap());
        until(|| origin.progress() + target.progress() == 0 && answers.lock().unwrap().len() == 8);
        assert!(answers.lock().unwrap().iter().all(|(header, data)| *data == [header[0]; 100]));
    });
}
