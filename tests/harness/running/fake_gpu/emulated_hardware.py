"""The hardware tier on `fake_card`."""

from fake_card import Card


class Executor(Card):
    def prepare(self):
        self.plug_in()
        super().prepare()
