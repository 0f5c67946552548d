"""The ways in. Each translates between one framework and the engine.

An adapter makes the app's own call, and gives the engine three things:

- a `backends.client.Client`, which can send that call again for samples;
- the `backends.reply.Reply`;
- an `engine.act.Outlet`, which serves a text in the caller's form.

It hands the first two to a `LiveCall`, and the judgement with the outlet to `act`. Retries, limits, shadow mode and
the sinks come with those. Until `act` has served the draft, the adapter must keep it from callbacks, streams and
tracers. `wire.exchange.Exchange._whole` is the shortest example.
"""
