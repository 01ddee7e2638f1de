from django.contrib import admin

from examples.shop.models import Order, Product


@admin.register(Product)
class ProductAdmin(admin.ModelAdmin):
    list_display = ("name", "sku", "price", "stock")
    search_fields = ("name", "sku")


@admin.register(Order)
class OrderAdmin(admin.ModelAdmin):
    list_display = ("id", "customer", "product", "total", "refunded")
    list_filter = ("refunded", "placed")
    search_fields = ("customer__username", "product__name")
    readonly_fields = ("placed", "refunded")
    actions = ("refund",)

    def has_refund_permission(self, request):
        return request.user.has_perm("shop.refund_order")

    @admin.action(description="Refund selected orders", permissions=["refund"])
    def refund(self, request, queryset):
        orders = list(queryset.filter(refunded=False))
        for order in orders:
            order.refund()
            self.log_change(request, order, "Refunded.")
        self.message_user(request, f"Refunded {len(orders)} of {queryset.count()}.")
