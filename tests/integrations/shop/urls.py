from django.contrib import admin
from django.urls import path

from shop.models import Reading


@admin.register(Reading)
class ReadingAdmin(admin.ModelAdmin):
    list_display = ("id", "value", "alarm")
    readonly_fields = ("alarm",)


urlpatterns = [path("admin/", admin.site.urls)]
