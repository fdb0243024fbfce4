/*
 * A model of rxlock's lease, for Spin. make model-check runs it; see leasemodel_test.go.
 *
 * The property: no client's lease is valid once its session has expired.
 *
 * The ensemble is a leader, a follower, and an observer whose observer master is that follower.
 * The other voters appear only as the quorum, which a partition can take from the leader.
 *
 * Time is discrete, in steps of T/20 by the servers' clocks, where T is the session timeout. Any
 * number of actions can happen within a step, in any order, so each tie goes against the lease. A
 * client's clock counts eighths of a step. Each interval is measured at its worst rate: the lease at
 * SLOW_RATE, and the wait for a report at FAST_RATE. That covers a rate that changes.
 *
 * lease.go proves many requests at once, and its lease is the latest of their deadlines. So
 * a client here proves one request at a time, of its choice, and may make any other calls meanwhile.
 */

/* The servers. leasemodel_test.go overrides these to drop one assumption at a time. */
#define T 20
#ifndef HALF_TICK
#define HALF_TICK 5 /* the time between pings, at most: T is at least two ticks */
#endif
#ifndef LATENESS
#define LATENESS 1 /* of the leader's pings and the observer master's together */
#endif
#ifndef OBSERVER_T
#define OBSERVER_T T /* the session timeout that the observer grants */
#endif
#ifndef SLOW_RATE
#define SLOW_RATE 7 /* how far a client's clock advances in a step */
#endif
#ifndef FAST_RATE
#define FAST_RATE 9
#endif

/*
 * The protocol. leasemodel_test.go takes LEASE_TIME, ONE_HOP_DELAY and TWO_HOP_DELAY from the code,
 * in the units of a client's clock. It overrides them and these to drop one step at a time.
 */
#ifndef IS_CALL_B
#define IS_CALL_B(call) (call == SYNC || call == WRITE)
#endif
#ifndef IS_CALL_C
#define IS_CALL_C(call) (call == WRITE)
#endif

#define LEADER   0
#define FOLLOWER 1
#define OBSERVER 2

#define CLIENT_COUNT 2

#define GRANTED_T(server)    (server == OBSERVER -> OBSERVER_T : T)
#define REPORT_DELAY(server) (server == OBSERVER -> TWO_HOP_DELAY : ONE_HOP_DELAY)

mtype = {
	HANDSHAKE, READ, SYNC, WRITE,  /* calls; a write is any that needs a quorum */
	PING, REPORT, REPLY,           /* the other messages between servers */
	SENT, FORWARDED, ANSWERED,     /* the stages of a call */
	SENT_A, NEEDS_B, SENT_B, NEEDS_C, PROVEN, /* the stages of a proof */
	ALIVE, EXPIRED                 /* the states of a session */
}

typedef Client {
	bool isRunning, isConnected;
	byte server;
	mtype call, callStage; /* 0 between calls */
	mtype proof;           /* 0 while it proves no request */
	byte sentAge;    /* by its clock, since it sent A */
	byte repliedAge; /* since the reply to A, until it sends B */
}

typedef Session {
	mtype state;
	byte sessionTimeout;
	byte idleTime; /* since the real leader last heard of it */
	bool isActiveAtFollower, isActiveAtObserver; /* since that server's last report */
}

Client clients[CLIENT_COUNT];
Session sessions[CLIENT_COUNT];

/* The link between the leader and the follower is FIFO, and may delay a message for any time. */
chan toLeader = [2 * CLIENT_COUNT] of {mtype, byte};
chan toFollower = [1 + CLIENT_COUNT] of {mtype, byte};

bool isDeposed; /* a majority has elected another leader, which these servers cannot reach */

/*
 * Pings may have any phase, and one follows each instant within HALF_TICK and the lateness. These
 * count from the instant at which there is activity for a ping to collect.
 */
byte leaderPingAge, masterPingAge;
byte leaderLateness; /* its part of LATENESS */

#define NEEDS_LEADER_PING ((sessions[0].isActiveAtFollower || sessions[1].isActiveAtFollower) && !(toFollower ?? [PING, _]))
#define NEEDS_MASTER_PING (sessions[0].isActiveAtObserver || sessions[1].isActiveAtObserver)
#define IS_QUIET          (!NEEDS_LEADER_PING && !NEEDS_MASTER_PING && len(toLeader) + len(toFollower) == 0)

#define HAS_LEASE(c)  (clients[c].proof == PROVEN && clients[c].sentAge < LEASE_TIME)
#define IS_SAFE(c)    !(HAS_LEASE(c) && sessions[c].state == EXPIRED)

/*
 * With TRACE, a random run prints what each client observes, for the replay through the code.
 * Faults are then rare, and a client starts its next proof as soon as one is complete.
 */
#ifdef TRACE
int clock[CLIENT_COUNT], callSentAt[CLIENT_COUNT], stepCount;
#define MAY_INTERRUPT (stepCount % 60 == 59 || isDeposed && sessions[0].state == EXPIRED)
#define ON_STEP       stepCount++; clock[0] = clock[0] + SLOW_RATE; clock[1] = clock[1] + SLOW_RATE
#define ON_SEND       callSentAt[c] = clock[c]
#define NEW_DEADLINE  (clients[c].proof == NEEDS_C && IS_CALL_C(clients[c].call) -> clock[c] - clients[c].sentAge + LEASE_TIME : 0)
#define ON_REPLY      printf("reply %d %d %e %d %d %d %d\n", c, clients[c].server, clients[c].call, callSentAt[c], clock[c], \
                             clients[c].proof == SENT_A, NEW_DEADLINE)
#define ON_EXPIRY     printf("expiry %d %d\n", c, clock[c])
#else
#define MAY_INTERRUPT true
#define ON_STEP       skip
#define ON_SEND       skip
#define ON_REPLY      skip
#define ON_EXPIRY     skip
#endif

inline dropProof(c) {
	clients[c].proof = 0;
	clients[c].sentAge = 0;
	clients[c].repliedAge = 0
}

/* A proof belongs to one connection. A lease outlasts it. */
inline disconnect(c) {
	clients[c].isConnected = false;
	clients[c].server = 0;
	clients[c].call = 0;
	clients[c].callStage = 0;
	if
	:: clients[c].proof != PROVEN -> dropProof(c)
	:: else
	fi
}

inline ageClient(c) {
	if
	:: sessions[c].state == ALIVE && sessions[c].idleTime < T -> sessions[c].idleTime++
	:: else
	fi;
	if
	:: clients[c].proof != 0 -> clients[c].sentAge = clients[c].sentAge + SLOW_RATE
	:: else
	fi;
	if
	:: clients[c].proof == NEEDS_B && clients[c].repliedAge <= REPORT_DELAY(clients[c].server) ->
		clients[c].repliedAge = clients[c].repliedAge + FAST_RATE
	:: else
	fi;
	if
	:: clients[c].sentAge >= LEASE_TIME -> dropProof(c)
	:: else
	fi
}

/* Time cannot pass the moment at which a ping is due. */
proctype Clock() {
	do
#ifdef TRACE
	:: skip /* so that more happens within a step */
	:: skip
	:: skip
#endif
	:: d_step {
		leaderPingAge < HALF_TICK + leaderLateness && masterPingAge < HALF_TICK + LATENESS - leaderLateness ->
		leaderPingAge = leaderPingAge + NEEDS_LEADER_PING;
		masterPingAge = masterPingAge + NEEDS_MASTER_PING;
		ON_STEP;
		ageClient(0);
		ageClient(1)
	}
	od
}

inline touchSession(c) {
	if
	:: sessions[c].state == ALIVE && !isDeposed -> sessions[c].idleTime = 0
	:: else
	fi
}

/*
 * A deposed leader answers all but writes. A forwarded call does not touch the session, unless it
 * is a handshake.
 */
#define CAN_ANSWER(c) (clients[c].call != WRITE || !isDeposed && sessions[c].state == ALIVE)

inline processHandshake(c) {
	if
	:: clients[c].call == HANDSHAKE && !isDeposed ->
		sessions[c].sessionTimeout = GRANTED_T(clients[c].server);
		touchSession(c)
	:: else
	fi
}

proctype Leader() {
	byte c;
	do
	/* One ping in transit stands for any number. It may be early, as with a shorter tick. */
	:: d_step { NEEDS_LEADER_PING -> leaderPingAge = 0; toFollower ! PING, 0 }
	:: d_step { toLeader ? REPORT, c -> touchSession(c); c = 0 }
	:: d_step {
		toLeader ? FORWARDED, c ->
		if
		:: CAN_ANSWER(c) -> processHandshake(c); toFollower ! REPLY, c
		:: else -> disconnect(c)
		fi;
		c = 0
	}
	od
}

/*
 * The real leader's session tracker expires a session at its first tick after the timeout. Its
 * ticks may have any phase, so here one may come at any time.
 */
proctype SessionTracker(byte c) {
	d_step {
		sessions[c].state == ALIVE && sessions[c].idleTime >= sessions[c].sessionTimeout ->
		sessions[c].state = EXPIRED;
		sessions[c].idleTime = 0;
		ON_EXPIRY;
		assert(IS_SAFE(c))
	}
}

inline reportActivity(c) {
	if
	:: sessions[c].isActiveAtFollower && !(toLeader ?? [REPORT, c]) -> toLeader ! REPORT, c
	:: else
	fi;
	sessions[c].isActiveAtFollower = false
}

proctype Follower() {
	byte c;
	do
	:: d_step { toFollower ? PING, _ -> reportActivity(0); reportActivity(1) }
	:: d_step { toFollower ? REPLY, c -> clients[c].callStage = ANSWERED; c = 0 }
	od
}

inline collectActivity(c) {
	sessions[c].isActiveAtFollower = sessions[c].isActiveAtFollower || sessions[c].isActiveAtObserver;
	sessions[c].isActiveAtObserver = false
}

/* The round trip of this ping counts as lateness, so here it takes no time. */
proctype ObserverMaster() {
	do
	:: d_step { NEEDS_MASTER_PING -> masterPingAge = 0; collectActivity(0); collectActivity(1) }
	od
}

/* The server to which client c is connected receives its call. */
proctype Server(byte c) {
	do
	:: d_step {
		clients[c].callStage == SENT && clients[c].server == LEADER && CAN_ANSWER(c) ->
		processHandshake(c);
		touchSession(c);
		clients[c].callStage = ANSWERED
	}
	:: d_step {
		clients[c].callStage == SENT && clients[c].server != LEADER ->
		if
		:: !isDeposed && clients[c].server == FOLLOWER -> sessions[c].isActiveAtFollower = true
		:: !isDeposed && clients[c].server == OBSERVER -> sessions[c].isActiveAtObserver = true
		:: else /* no report would reach the real leader */
		fi;
		if
		:: clients[c].call == READ -> clients[c].callStage = ANSWERED
		:: else -> clients[c].callStage = FORWARDED; toLeader ! FORWARDED, c
		fi
	}
	od
}

inline forgetActivity() {
	sessions[0].isActiveAtFollower = false;
	sessions[0].isActiveAtObserver = false;
	sessions[1].isActiveAtFollower = false;
	sessions[1].isActiveAtObserver = false;
	leaderPingAge = 0;
	masterPingAge = 0
}

/*
 * A partition of the follower alone is a delay of its link, and perhaps a rejoin. A partition of
 * these three servers from the majority leads to a new leader, which restarts every timeout.
 */
proctype Faults() {
	do
	:: d_step {
		MAY_INTERRUPT && !isDeposed ->
		isDeposed = true;
		sessions[0].idleTime = 0;
		sessions[1].idleTime = 0;
		forgetActivity()
	}
	/* The servers rejoin the real leader, which closes their connections. */
	:: d_step {
		MAY_INTERRUPT ->
		isDeposed = false;
		do
		:: toLeader ? _, _
		:: toFollower ? _, _
		:: empty(toLeader) && empty(toFollower) -> break
		od;
		disconnect(0);
		disconnect(1);
		forgetActivity()
	}
	od
}

inline sendCall(c) {
	clients[c].callStage = SENT;
	ON_SEND;
	if
	:: clients[c].proof == NEEDS_B && IS_CALL_B(clients[c].call) && clients[c].repliedAge > REPORT_DELAY(clients[c].server) ->
		clients[c].proof = SENT_B;
		clients[c].repliedAge = 0
	:: else ->
		if
		:: clients[c].proof == 0 && GRANTED_T(clients[c].server) == T -> clients[c].proof = SENT_A
		:: true
		fi
	fi
}

inline receiveReply(c) {
	ON_REPLY;
	if
	:: clients[c].proof == SENT_A && clients[c].call == HANDSHAKE -> clients[c].proof = NEEDS_C
	:: clients[c].proof == SENT_A && clients[c].call != HANDSHAKE -> clients[c].proof = NEEDS_B
	:: clients[c].proof == SENT_B -> clients[c].proof = NEEDS_C
	:: clients[c].proof == NEEDS_C && IS_CALL_C(clients[c].call) -> clients[c].proof = PROVEN
	:: else
	fi;
	clients[c].isConnected = true;
	clients[c].call = 0;
	clients[c].callStage = 0;
	assert(IS_SAFE(c))
}

/*
 * Client 0 holds the lock. Client 1 waits for it at the leader, and starts to prove a lease of its
 * own once the session of client 0 has expired. Sessions do not affect each other, and two proofs at
 * once would square the number of states.
 */
proctype LockClient(byte c) {
	d_step {
		c == 0 || sessions[0].state == EXPIRED && !clients[0].isRunning && IS_QUIET ->
		clients[c].isRunning = true;
		sessions[c].state = ALIVE;
		sessions[c].sessionTimeout = T
	}
	do
	:: atomic {
		clients[c].call == 0 && !clients[c].isConnected ->
		if
		:: clients[c].server = LEADER
		:: c == 0 -> clients[c].server = FOLLOWER
		:: c == 0 -> clients[c].server = OBSERVER
		fi;
		clients[c].call = HANDSHAKE;
		sendCall(c)
	}
	:: atomic {
		clients[c].call == 0 && clients[c].isConnected && clients[c].proof != PROVEN -> /* later calls only renew */
		if
		:: clients[c].call = READ
		:: clients[c].call = SYNC
		:: clients[c].call = WRITE
		fi;
		sendCall(c)
	}
	:: d_step { clients[c].callStage == ANSWERED -> receiveReply(c) }
#ifdef TRACE
	:: d_step { clients[c].proof == PROVEN -> dropProof(c) }
#endif
	:: d_step { MAY_INTERRUPT && clients[c].callStage != FORWARDED -> disconnect(c) }
	:: atomic {
		sessions[c].state == EXPIRED && clients[c].callStage != FORWARDED ->
		disconnect(c);
		dropProof(c);
		clients[c].isRunning = false;
		break
	}
	od
}

init {
	atomic {
		select (leaderLateness : 0 .. LATENESS);
		run Clock();
		run Leader();
		run Follower();
		run ObserverMaster();
		run Faults();
		run SessionTracker(0); run Server(0); run LockClient(0);
		run SessionTracker(1); run Server(1); run LockClient(1)
	}
}
