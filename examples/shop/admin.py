from django.contrib import admin

from examples.shop.models import Order, Product

admin.site.register(Product, list_display=["name", "sku", "price", "stock"])
admin.site.register(Order, list_display=["id", "customer", "product", "total", "refunded"])
