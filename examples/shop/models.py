"""The shop's rules. Pages, the admin and tools all go through these."""

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import models


class Product(models.Model):
    sku = models.SlugField(unique=True)
    name = models.CharField(max_length=100)
    price = models.DecimalField(max_digits=8, decimal_places=2)
    stock = models.PositiveIntegerField(default=0)

    class Meta:
        ordering = ("name",)

    def __str__(self):
        return self.name

    def sell(self, customer, quantity):
        self.add_stock(-quantity)
        return self.orders.create(customer=customer, quantity=quantity, total=self.price * quantity)

    def add_stock(self, count):
        self.refresh_from_db(from_queryset=Product.objects.select_for_update())
        if self.stock + count < 0:
            raise ValidationError(f"Not enough in stock: {self.stock} of {self.name} left.")
        self.stock += count
        self.save(update_fields=["stock"])


class Order(models.Model):
    customer = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="orders")
    product = models.ForeignKey(Product, models.PROTECT, related_name="orders")
    quantity = models.PositiveIntegerField()
    total = models.DecimalField(max_digits=10, decimal_places=2)
    placed = models.DateTimeField(auto_now_add=True)
    refunded = models.BooleanField(default=False)

    class Meta:
        ordering = ("-id",)
        permissions = (("refund_order", "Can refund order"),)

    def __str__(self):
        return f"Order {self.pk}"

    def refund(self):
        if not Order.objects.filter(pk=self.pk, refunded=False).update(refunded=True):
            raise ValidationError(f"{self} has been refunded already.")
        self.refunded = True
        self.product.add_stock(self.quantity)
