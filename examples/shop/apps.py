from importlib import import_module

from django.apps import AppConfig


class ShopConfig(AppConfig):
    name = "examples.shop"

    def ready(self):
        # So that saves in a shell or a job worker reach subscribed clients too.
        import_module("examples.shop.tools")
