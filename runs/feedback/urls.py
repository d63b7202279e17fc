from django.urls import path

from runs.feedback import tokens, views

urlpatterns = [path(f"{tokens.PATH}<token>", views.ByToken.as_view())]
